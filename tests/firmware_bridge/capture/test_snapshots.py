import numpy as np
import pytest

from firmware_bridge import Block
from firmware_bridge.capture.snapshots import Snapshots

RATE = 4000
PHASE = 2 * np.pi * 50.3 * np.arange(3 * RATE) / RATE
WHOLE = Block((325 * np.sin(PHASE)).astype("f4"), (np.sin(PHASE - 0.5) * (1 + PHASE // 316)).astype("f4"))


@pytest.mark.parametrize("size", [7, 800, 4001, 3 * RATE])
def test_a_snapshot_is_taken_each_second_whatever_the_blocks(size):
    taker = Snapshots(RATE, every_s=1.0)
    taken = [clamp for at in range(0, 3 * RATE, size) for (clamp,) in taker.feed(WHOLE[at : at + size])]
    expected = [amps / 325 * np.exp(-0.5j) for amps in (1, 2, 3)]
    assert [each.admittance for each in taken] == pytest.approx(expected, rel=1e-3)
    assert [each.mains_hz for each in taken] == pytest.approx([50.3] * 3, abs=0.01)
