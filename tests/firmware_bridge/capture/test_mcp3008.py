import numpy as np
import pytest

from firmware_bridge.capture.live import open_source
from firmware_bridge.core.errors import SourceError
from tests.capture_bench import PARTS, compile_c, gaps, joined, mean_watts, take


@pytest.fixture
def device(tmp_path):
    (path := tmp_path / "spidev0.0").touch()
    return f"mcp3008:{path},voltage=2,current=5"


@pytest.fixture
def chip(tmp_path, monkeypatch):
    library = compile_c(tmp_path / "spidev.so", "-shared", "-fPIC", PARTS / "spidev.c", "-lm")
    monkeypatch.setenv("LD_PRELOAD", str(library))


def test_bursts_become_one_steady_wave_with_no_skew_and_an_interruption_becomes_a_gap(chip, device):
    with open_source(device) as source:
        blocks = source.blocks()
        taken = take(blocks, 16_000)
        with pytest.raises(SourceError, match="another program is reading it"):
            open_source(device)
    ((at, lost_s),) = gaps(taken).items()
    assert lost_s == pytest.approx(0.008, abs=0.0005)

    samples = joined(taken)
    times_s = np.arange(len(samples)) / source.sample_rate
    times_s[at:] += lost_s
    turn = np.exp(2j * np.pi * 50 * times_s)
    basis = np.column_stack([turn.real, turn.imag])
    fit = np.linalg.lstsq(basis, samples, rcond=None)[0]
    assert np.abs(samples - basis @ fit).max() < 2 / 512
    voltage, current = fit[0] + 1j * fit[1]
    assert (abs(voltage), abs(current)) == pytest.approx((0.65, 0.3), rel=0.002)
    assert abs(np.angle(current / voltage, deg=True)) < 0.05  # Left in, the skew would be 0.6°.


def test_a_file_that_is_no_spi_device_is_refused(device):
    with pytest.raises(SourceError, match="not a spidev device"):
        open_source(device)


def test_three_channels_give_both_legs_of_a_split_phase_supply(chip, device):
    with open_source(f"{device}+7,wiring=split") as source:
        taken = take(source.blocks(), 8000)
    assert mean_watts(taken) == pytest.approx([0.65 * 0.3 / 2, 0.65 * 0.2 / 2], rel=0.01) and len(gaps(taken)) <= 1


def test_a_clock_too_slow_for_the_channels_is_refused(device):
    with pytest.raises(SourceError, match="6 channels need clock=300000"):
        open_source(f"{device}+6+7,voltage=0+1+2,clock=200000")
