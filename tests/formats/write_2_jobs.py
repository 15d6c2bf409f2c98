"""How `2/jobs.tar.xz` was written: a fleet that commit 367b140 stopped while several cohorts of `ridge` were under way.

    mkdir RELEASE && git archive 367b140 | tar -x -C RELEASE
    (cd RELEASE && PYTHONPATH=. python ../tests/formats/write_2_jobs.py ../site)
    tar -cJf jobs.tar.xz -C site .

It imports that commit's modules, so it does not run on today's code. The committed file never changes.

Nine meters are in three cohorts. The model of the second cohort awaits its scores, and the third has been counted.
"""

import sys
from dataclasses import replace
from pathlib import Path
from unittest import mock

from benchmarks.homes import BRISK
from coordinator.store import FleetStore
from tests.fleet_bench import blobs, small_fleet

with mock.patch("coordinator.research.simulation.fleet.FleetStore", lambda: FleetStore(Path(sys.argv[1]))):
    fleet = small_fleet("ridge", {"min_examples": 1}, blobs(9, 24), replace(BRISK, max_cohort=3)).simulated
while not ((track := fleet.store.tracks.get("ridge")) and track.trial and track.trial.lane == 1):
    fleet.link.step(fleet)
fleet.store.close()
