"""How `2/households.tar.xz` was written: `python -m tests.formats.write_2_households FOLDER EDGE-SDK`.

EDGE-SDK is the command of 367b140. `watts` has three days of a simulated house, with the shipped model's claims, two
labels and a submeter. `waveform` has half a minute of a circuit, with a label. Each `.json` is what that release
printed for `energy --by hour --json`, in UTC.
"""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from tests.home_bench import FRIDGE, KETTLE, PCM_OPTIONS, Circuit, house

folder, program = Path(sys.argv[1]), sys.argv[2]


def meter(state, *words):
    command = [program, *map(str, words), "--state", folder / state]
    return subprocess.run(command, check=True, capture_output=True, text=True, env=os.environ | {"TZ": "UTC"}).stdout


watts = house(3)
times = np.datetime64("2025-03-01T00:00:00") + 10 * np.arange(3 * 8640)
rows = map("{}Z,{:.0f},{:.0f}\n".format, times, sum(watts.values()), np.zeros(len(times)))
(folder / "house.csv").write_text("time,aggregate,lamp\n" + "".join(rows))
meter("watts", "run", "--source", folder / "house.csv", "--page", "off")
meter("watts", "label", "--from", "2025-03-01T02:59:30", "--to", "2025-03-01T03:03:30", "Wasserkocher")
meter("watts", "label", "--from", "2025-03-02T09:59:30", "--to", "2025-03-02T11:20:30", "Spülmaschine")
(folder / "house.pcm").write_bytes(Circuit(30, (FRIDGE, 3, 25), (KETTLE, 8, 12), (KETTLE, 16, 20)).pcm())
meter("waveform", "run", "--source", f"pcm:{folder}/house.pcm,{PCM_OPTIONS}", "--page", "off")
meter("waveform", "label", 2, "Urn")
for state in ("watts", "waveform"):
    (folder / f"{state}.json").write_text(meter(state, "energy", "--by", "hour", "--json"))
