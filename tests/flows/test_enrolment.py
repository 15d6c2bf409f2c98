"""A fleet whose enrolment key is kept by another party: the commands, and a noisy round through a real broker."""

from contextlib import closing

import pytest
from click.testing import CliRunner

import coordinator.cli
from benchmarks.processes import wait_for
from edge_sdk import FleetClient, MeterStore, Profile
from edge_sdk.fleet.membership import Membership
from edge_sdk.protocol.invite import Invite
from edge_sdk.sensing.replay import observe
from firmware_bridge.simulation import simulate_cycles
from tests.fleet_bench import Deployment, cli

PLAIN = Invite("mqtt://127.0.0.1:1", b"f" * 8, b"m" * 8, bytes(64), b"secret").text()


def countersign(*words, given=None):
    return CliRunner().invoke(coordinator.cli.main, ["countersign", *map(str, words)], input=given)


def test_a_key_is_made_only_on_request_kept_private_and_never_replaced(tmp_path):
    key = tmp_path / "installer.key"
    assert "--new-key" in cli("fedcoord", "countersign", "--key", key, PLAIN, ok=False)
    assert "mistyped" in cli("fedcoord", "countersign", "--key", key, "--new-key", PLAIN[:-2], ok=False)
    assert not key.exists()
    first = cli("fedcoord", "countersign", "--key", key, "--new-key", PLAIN)
    assert first.startswith("edge2-") and key.stat().st_mode & 0o077 == 0
    assert "exists already" in cli("fedcoord", "countersign", "--key", key, "--new-key", PLAIN, ok=False)
    key.write_bytes(b"\xef\xbb\xbf" + key.read_bytes().replace(b"\n", b"\r\n"))
    again = countersign("--key", key, "-", given=f"{PLAIN}\r\n\r\n{PLAIN}\n").stdout.splitlines()
    assert [Invite.parse(text).voucher.enrolment_key for text in again] == [
        Invite.parse(first).voucher.enrolment_key
    ] * 2
    key.write_text("a shopping list")
    assert "holds no enrolment key" in cli("fedcoord", "countersign", "--key", key, PLAIN, ok=False)


@pytest.mark.slow
def test_meters_move_to_a_separate_key_and_train_without_the_one_that_has_not(tmp_path):
    with Deployment(tmp_path) as site:
        site.serve("fleet.start_meters=4", "fleet.gather_s=0", "ridge.rounds=1", "ridge.surviving_share=1", exact=False)
        homes, key = [tmp_path / f"home{number}" for number in range(5)], tmp_path / "installer.key"
        for home in homes[:2]:
            site.join(home.name)
        assert "The coordinator holds the enrolment key" in cli("edge-sdk", "status", "--state", homes[1])

        with closing(MeterStore(homes[1])) as store:
            renewed = cli(
                "fedcoord", "invite", "--state", site.state, "--renew", Membership.load(store).invite.meter.hex()
            )
        invites = renewed + cli("fedcoord", "invite", "--state", site.state, "--count", 3)
        signed = countersign("--key", key, "--new-key", "-", given=invites)
        for home, invite in zip(homes[1:], signed.stdout.split(), strict=True):
            cli("edge-sdk", "join", invite, "--state", home)
        cli("edge-sdk", "join", renewed, "--state", homes[1])  # The operator cannot take the separate key away.
        theirs = cli("fedcoord", "countersign", "--key", tmp_path / "operator.key", "--new-key", renewed)
        assert "only if your installer" in cli("edge-sdk", "join", theirs, "--state", homes[1], ok=False)
        assert "mistyped" in cli("edge-sdk", "join", theirs.replace("2", "1", 1), "--state", homes[1], ok=False)
        shown = signed.stderr.split()[-1].rstrip(".")
        assert f"A separate enrolment key, {shown}," in cli("edge-sdk", "status", "--state", homes[1])

        for seed, home in enumerate(homes):
            with closing(MeterStore(home)) as store:
                for example in observe(simulate_cycles(1, seed)):
                    store.examples.add(example.observation, example.appliance)
            site.enter_context(FleetClient(home, Profile("harmonics"), settle_s=0))
        wait_for(lambda: site.store.rounds.counts())
        assert [(entry.outcome, entry.called, entry.counted) for entry in site.store.rounds.recent(9)] == [
            ("complete", 4, 4)
        ]
        with closing(MeterStore(homes[0])) as store:
            wait_for(lambda: "another enrolment key" in store.db.get("fleet_link", {}).get("waiting_for", ""))
