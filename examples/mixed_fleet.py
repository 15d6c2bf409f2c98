"""A coordinator and six meters, each a process of its own, and then a seventh that has no labels.

    python examples/mixed_fleet.py [DATASET [ENCODER]]

Three meters draw V-I images and three MTF. They train heads, share soft labels, and the coordinator distils a
student. The data set's last house is kept for the seventh meter, which names its appliances with the student.
It needs the [coordinator] and [torch] extras.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from edge_sdk import open_dataset
from firmware_bridge import RecordingSet

PATIENCE_S = 1800


def command(program: str, *words: object) -> list[str]:
    """Return `fedcoord` or `edge-sdk`, as this Python has it installed."""
    return [
        sys.executable,
        "-m",
        {"fedcoord": "coordinator", "edge-sdk": "edge_sdk"}[program],
        *map(str, words),
    ]


def output(program: str, *words: object) -> str:
    """Run a command to its end."""
    return subprocess.run(command(program, *words), check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


@contextmanager
def running(program: str, *words: object) -> Iterator[subprocess.Popen[bytes]]:
    """Keep a command running while the block lasts."""
    with subprocess.Popen(command(program, *words), stdout=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.terminate()


def main(dataset: str = "simulated:7", encoder: str = "builtin") -> None:
    """Run the whole flow in a temporary folder."""
    data = open_dataset(dataset)
    if not isinstance(data, RecordingSet) or len({each.house for each in data.recordings}) < 2:
        sys.exit(f"{dataset} must hold recordings from two houses or more")
    *houses, newcomer = dict.fromkeys(each.house for each in data.recordings)
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        fleet = ("--state", Path(folder, "fleet"))
        invites = output("fedcoord", "invite", *fleet, "--count", 7).split()
        names = json.dumps(sorted({each.appliance for each in data.recordings} - {""}))
        settings: tuple[str, ...] = ("--set", "fleet.start_meters=6", "--set", f"vocabulary={names}", "--page", "off")
        settings += ("--set", "privacy.exact=true")  # Six homes are too few to learn through the privacy noise.
        processes = [stack.enter_context(running("fedcoord", "serve", *fleet, "--method", "fedkd", *settings))]
        meters = [("--state", Path(folder, f"meter{n + 1}")) for n in range(7)]
        for n, meter in enumerate(meters[:6]):
            output("edge-sdk", "join", invites[n], *meter, "--exact-sums", "--timeout", 120)
            signature = ("--signature", "vi" if n < 3 else "mtf", "--encoder", encoder)
            source = ("--source", dataset, "--house", houses[n % len(houses)], "--page", "off")
            processes.append(stack.enter_context(running("edge-sdk", "run", *meter, *source, *signature)))

        deadline_s = time.monotonic() + PATIENCE_S
        while '"student"' not in output("fedcoord", "models", *fleet, "--json"):
            if time.monotonic() > deadline_s or any(process.poll() is not None for process in processes):
                sys.exit("no student came:\n" + output("fedcoord", "status", *fleet))
            time.sleep(3)
        print(output("fedcoord", "models", *fleet))

        # It joins with the default signature, for which this fleet has no model: only the student can answer.
        output("edge-sdk", "join", invites[6], *meters[6])
        replay = (
            "--source",
            dataset,
            "--house",
            newcomer,
            "--no-labels",
            "--once",
            "--page",
            "off",
            "--json",
        )
        events = [json.loads(line) for line in output("edge-sdk", "run", *meters[6], *replay).splitlines()]

    truth = {each.file: each.appliance for each in data.recordings}
    first = {event["file"]: event for event in reversed(events) if event["delta_w"] > 0 and truth[event["file"]]}
    for file, event in sorted(first.items())[:: len(first) // 12 + 1]:
        print(f"{file:<42} {event['delta_w']:6.0f} W  {event['appliance']} ({event['by'] or 'unsure'})")
    right = sum(event["appliance"] == truth[file] for file, event in first.items())
    print(f"The seventh meter, with no labels, named {right} of {len(first)} switch-ons rightly.")


if __name__ == "__main__":
    main(*sys.argv[1:])
