import subprocess
import sys

import numpy as np
import pytest

from tests.home_bench import KETTLE, Circuit

UNUSED = ("numpy.random", "torch", "edge_sdk.methods.fedtp", "firmware_bridge.datasets.opening")


@pytest.mark.slow
def test_a_live_meter_loads_nothing_that_only_other_meters_use(tmp_path):
    circuit = Circuit(8, (KETTLE, 2, 5))
    samples = np.concatenate([np.c_[block.voltage / 400, block.current / 100] for block in circuit.blocks()])
    source = f"pcm:-,rate={circuit.sample_rate},volts_full_scale=400,amps_full_scale=100"
    script = "import sys; from edge_sdk.cli import main; main(standalone_mode=False); print(*sys.modules)"
    run = subprocess.run(
        [sys.executable, "-c", script, "run", "--state", tmp_path, "--source", source, "--page", "127.0.0.1:0"],
        input=np.rint(samples * 32767).astype("<i2").tobytes(),
        capture_output=True,
        check=True,
    )
    *events, modules = run.stdout.decode().splitlines()
    assert len(events) == 2 and not set(UNUSED) & set(modules.split())
