"""The meter in somebody's own program, with their own driver."""

import json
import subprocess

import numpy as np
import pytest

from benchmarks.processes import command
from edge_sdk import Block, Classifier, Labelled, Meter, MeterStore, Refusal, train_head
from edge_sdk.sensing.sources import source_faults
from tests.fleet_bench import cli
from tests.home_bench import FRIDGE, KETTLE, LAPTOP, Circuit, kwh

CIRCUIT = Circuit(8, (KETTLE, 2, 5))
RATE = CIRCUIT.sample_rate
VOLTS, AMPS = Block.joined(list(CIRCUIT.blocks())).rows().astype(float)


def pairs(size=333):
    return ((VOLTS[at : at + size], AMPS[at : at + size]) for at in range(0, len(VOLTS), size))


def fed(meter, blocks):
    return [switching for block in blocks for switching in meter.feed(*block)] + meter.flush()


@pytest.mark.parametrize(
    "drive",
    [
        lambda meter: fed(meter, pairs()),
        lambda meter: fed(meter, [(VOLTS.tolist(), AMPS.tolist())]),
        lambda meter: meter.watch(pairs()),
        lambda meter: meter.watch(Block(*pair) for pair in pairs(7)),
    ],
)
def test_arrays_lists_and_generators_give_a_sources_events(drive, caplog):
    expected = [each.event.delta_w for each in Meter(MeterStore()).watch(CIRCUIT)]
    assert [each.event.delta_w for each in drive(Meter(MeterStore(), sample_rate=RATE))] == expected
    assert expected == pytest.approx([2000, -2000], rel=0.01) and not caplog.records


@pytest.mark.parametrize(
    ("rate", "block", "cause"),
    [
        (None, (VOLTS, AMPS), "sample_rate=8000"),
        (RATE, (AMPS, VOLTS), "swapped"),
        (RATE, (AMPS[5000:], VOLTS[5000:]), "swapped"),
        (2 * RATE, (VOLTS, AMPS), "not 4000 but about 2000 on 50 Hz"),
        (RATE, (2048 + 5 * VOLTS, 2048 + 50 * AMPS), "raw ADC counts"),
        (RATE, ((512 + VOLTS).astype("i2"), (512 + AMPS).astype("i2")), "raw ADC counts"),
        (RATE, (VOLTS, AMPS[1:]), "one length"),
    ],
)
def test_a_mistake_in_the_program_is_named_before_anything_is_booked(rate, block, cause):
    for drive in (lambda meter: meter.feed(*block), lambda meter: list(meter.watch([block]))):
        with MeterStore() as store:
            with pytest.raises(Refusal, match=cause):
                drive(meter := Meter(store, sample_rate=rate))
            meter.flush()
            assert not meter.history.recent(1) and meter.ledger.lifetime().total == 0


def test_a_fault_that_may_pass_is_reported_and_stops_nothing(caplog):
    meter = Meter(store := MeterStore(), sample_rate=RATE)
    assert len(meter.feed(VOLTS.clip(-300, 300), AMPS)) == 2
    assert "peaks are cut off" in caplog.text and "peaks are cut off" in source_faults(store)[0]


def test_the_commands_know_of_the_meter_and_closing_its_store_saves_it(tmp_path):
    with MeterStore(str(tmp_path)) as store:
        Meter(store, sample_rate=RATE).feed(VOLTS, AMPS)
        assert "running on a Python program" in cli("edge-sdk", "status", "--state", tmp_path)
        assert "as the running meter reads it" in cli("edge-sdk", "doctor", "--state", tmp_path)
        second = command("edge-sdk", "run", "--state", tmp_path, "--source", "simulated:1", "--page", "off")
        assert "in use by process" in subprocess.run(second, capture_output=True, text=True).stderr
    status = json.loads(cli("edge-sdk", "status", "--state", tmp_path, "--json"))
    assert not status["running"] and status["lifetime"]["total"] == pytest.approx(kwh(2000, 3) + kwh(8, 8), rel=0.2)


@pytest.mark.parametrize("signature", ["blocks", "harmonics", "vi", "mtf"])
def test_a_head_is_trained_alone_saved_and_given_to_a_meter(signature, tmp_path):
    units = {"Urn": KETTLE, "Cooler": FRIDGE, "Notebook": LAPTOP}
    examples = [Labelled(unit.seen(scale), name) for name, unit in units.items() for scale in np.r_[0.95, 1.05]]
    train_head(examples, signature).save(str(tmp_path / "own.model"))
    model = Classifier.load(str(tmp_path / "own.model"))
    assert model.names([unit.seen() for unit in units.values()]) == list(units)
    rise, _ = fed(Meter(MeterStore(), sample_rate=RATE, model=model), pairs())
    assert (rise.entry.appliance, rise.entry.by) == ("Urn", "model")
    with pytest.raises(Refusal, match="two appliances"):
        train_head(examples[:2], signature)
