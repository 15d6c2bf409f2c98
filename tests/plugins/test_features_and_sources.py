import subprocess
import sys
from functools import partial

import numpy as np
import pytest

from coordinator import Plan, run_experiment
from coordinator.config.encoders import EncoderSettings
from coordinator.research.experiment.features import Features
from coordinator.training.encoders import provision
from edge_sdk import Adc, Profile, Refusal, register
from edge_sdk.app.plugins import KINDS
from edge_sdk.features.encoders import feature_map
from edge_sdk.protocol import messages
from edge_sdk.sensing.feeds import spec as feeds
from edge_sdk.sensing.replay import observe
from firmware_bridge.capture.live import open_source
from firmware_bridge.capture.spec import Spec, is_live
from firmware_bridge.simulation import simulate_cycles
from tests.capture_bench import SCALES, circuit, take
from tests.fleet_bench import cli, lines


@pytest.fixture(scope="module")
def seen():
    return [each.observation for each in observe(simulate_cycles(1))][:3]


def test_a_signature_and_an_encoder_run_in_an_experiment(packages):
    kinds = {"signature": ("spectrum", "vi"), "encoder": ("outline",)}
    plan = Plan(method=("fedavg",), split="iid", settings={"fedavg": {"rounds": 4}}, **kinds)
    [row] = next(run_experiment("simulated:2", [plan])).results
    assert row.groups.keys() == {"spectrum:raw", "vi:outline"}
    assert all(scores["accuracy"].mean > 0.3 for scores in row.groups.values())


def test_an_image_of_ones_own_takes_the_encoders_of_any_image(packages, seen):
    def stripes(observation):
        return np.tile(np.abs(observation.current[0, :16]) / np.abs(observation.current).max(), (3, 16, 1))

    register("signature", "stripes", stripes)
    for encoder, shape in {"raw": (3, 32, 32), "builtin": (64 + 128,), "outline": (6 * 128 + 128,)}.items():
        x = feature_map(*provision("stripes", encoder, [], EncoderSettings()))(seen)
        assert x.shape == (3, *shape) and not np.allclose(x[0], x[2])
    assert feature_map(*provision("stripes", "raw", [], EncoderSettings()))(seen)[0, :, ::2, ::2] == pytest.approx(
        stripes(seen[0])
    )


@pytest.mark.parametrize(
    ("profile", "old", "new"), [(("spectrum", "raw"), "1e-3", "1e-1"), (("vi", "outline"), "axis=2", "axis=1")]
)
def test_a_copy_that_computes_something_else_is_refused(packages, restart, seen, profile, old, new):
    def digest():
        return Features(seen, [Profile(*profile)], EncoderSettings()).digest

    spec, _ = provision(*profile, [], EncoderSettings())
    before, code = digest(), packages / "my_nilm.py"
    code.write_text(code.read_text() + "# Only a comment.\n")
    restart()
    assert len(feature_map(spec, None)(seen)) == 3 and digest() != before
    code.write_text(code.read_text().replace(old, new))
    restart()
    with pytest.raises(Refusal, match="gives other values here"):
        feature_map(spec, None)


@pytest.mark.parametrize(
    ("function", "said"),
    [
        (lambda seen: seen.current, r"a vector, or an image of 3 × side × side, not the shape \(8, 128\)"),
        (lambda seen: [np.nan], "not finite"),
        (lambda seen: np.full((3, 8, 8), 255), "must be from 0 to 1, not 255"),
        (lambda seen: seen.amps, r"AttributeError.*test_features_and_sources.py, line"),
        (lambda seen: np.ones(1 + (seen.voltage.max() == 325)), "always return one shape"),
    ],
)
def test_a_faulty_signature_is_refused(restart, seen, function, said):
    register("signature", "faulty", function)
    with pytest.raises(Refusal, match=said):
        feature_map(*provision("faulty", "raw", [], EncoderSettings()))(seen)


def test_a_signature_that_works_in_place_leaves_the_observation_as_it_was(restart, seen):
    def scaled(observation):
        cycle = observation.current[0]
        cycle /= np.abs(cycle).max()
        return cycle

    register("signature", "scaled", scaled)
    before = [each.pack() for each in seen]
    assert np.abs(feature_map(*provision("scaled", "raw", [], EncoderSettings()))(seen)).max() == 1
    assert [each.pack() for each in seen] == before


def test_a_profile_can_be_read_where_its_signature_is_missing(restart):
    register("signature", "own", partial(np.ravel))
    sent = messages.encode(messages.Status(Profile("own")))
    restart()
    profile = messages.decode(sent).profile
    with pytest.raises(Refusal, match="signature 'own' is not installed"):
        provision(profile.signature, "raw", [], EncoderSettings())
    with pytest.raises(Refusal, match="signature must be one of"):
        Profile("own")


def test_no_plugin_can_take_a_name_that_is_in_use(restart):
    for kind, names in {"encoder": EncoderSettings().names, "source": feeds.KINDS, "method": ["local"]}.items():
        assert all(KINDS[kind].objection(name) for name in names)
    with pytest.raises(Refusal, match="its own use for the name 'vi'"):
        register("signature", "vi", np.ravel)
    with pytest.raises(Refusal, match="did you mean 'method'"):
        register("methods", "own", np.ravel)


def test_a_meter_reads_a_source_of_ones_own(packages, tmp_path):
    np.save(path := tmp_path / "samples.npy", circuit((2, 50), (3, 1050), (2, 50))[:, ::-1])
    words = ("run", "--state", tmp_path / "meter", "--page", "off", "--json", "--source")
    events = lines(cli("edge-sdk", *words, f"npy:{path},{SCALES},voltage=1,current=0"))
    assert [event["delta_w"] for event in events] == pytest.approx([1000, -1000], rel=0.05)
    for source, said in {
        f"npy:{path},rat=1": "no option 'rat'",
        f"npy:{path},rate=fast": "ValueError",
        f"npy:{path},rate=5": "rate must be from 1000",
        f"npy:{path},current=2": "current must be a number from 0 to 1",
        f"npy:{path}.gone": "No such file",
        f"nyp:{path}": "did you mean 'npy'",
    }.items():
        assert said in cli("edge-sdk", *words, source, ok=False)


def test_a_converter_needs_no_target_and_gives_way_to_a_file_of_its_name(restart, tmp_path, monkeypatch):
    class Board(Adc):
        options = {"seconds": "1"}  # noqa: RUF012

        def __init__(self, target, options): ...
        def read(self): ...

    register("source", "madeup", Board)
    monkeypatch.chdir(tmp_path)
    for text, seconds in {"madeup": "1", "madeup:": "1", "madeup,seconds=15": "15", "madeup:,seconds=15": "15"}.items():
        spec = Spec.parse(text)
        assert is_live(text) and (spec.kind, spec.target, spec.options["seconds"]) == ("madeup", "", seconds)
    (tmp_path / "madeup").mkdir()
    assert is_live("madeup:") and not is_live("madeup") and not is_live("alsa")
    with pytest.raises(Refusal, match="not a live source"):
        Spec.parse("alsa:")


def test_a_converters_option_may_have_a_digit_in_its_name(restart):
    class Board(Adc):
        options = {"i2c_bus": "1", "gain": "1"}  # noqa: RUF012

        def __init__(self, target, options):
            pass

        def read(self):
            return np.zeros((1, 2))

    register("source", "board", Board)
    spec = Spec.parse("board:0x48,gain=2,i2c_bus=3")
    assert (spec.target, spec.options["gain"], spec.options["i2c_bus"]) == ("0x48", "2", "3")


def test_a_converter_that_fails_is_opened_again_and_one_in_volts_is_refused(restart):
    opened = []

    class Flaky(Adc):
        sample_rate = 8000

        def __init__(self, target, options):
            self.scans = [np.full((100, 2), float(target))]
            opened.append(self)

        def read(self):
            if not self.scans:
                raise OSError("unplugged")
            return self.scans.pop()

    register("source", "flaky", Flaky)
    with open_source("flaky:0.5") as source:
        assert take(source.blocks(), 200)[-1].lost_s > 0 and len(opened) >= 2
    with pytest.raises(Refusal, match="fractions of full scale, not 230"):
        open_source("flaky:230")


def test_a_meter_that_names_no_plugin_never_looks_for_one():
    script = """
import sys
from edge_sdk.cli.run import Profile, MeterService
from edge_sdk.methods import method_type
from firmware_bridge.capture.spec import is_live
from firmware_bridge.capture.spec import Spec
Profile("vi", "resnet18"), method_type("ridge"), (spec := Spec.parse("pcm:-")).wiring_of(spec.layout.legs[0])
assert not any(map(is_live, ("simulated:home", "mqtt:a", "shelly:b", "data/take 10:30.flac")))
assert "importlib.metadata" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
