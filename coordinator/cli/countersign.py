"""`fedcoord countersign`, for the party that keeps a fleet's enrolment key. It needs no state folder."""

import sys
from pathlib import Path

import click


@click.command()
@click.argument("invites", nargs=-1)
@click.option("--key", type=click.Path(dir_okay=False, path_type=Path), required=True, help="The enrolment key's file.")
@click.option("--new-key", is_flag=True, help="Make that file first.")
def countersign(invites: tuple[str, ...], key: Path, new_key: bool) -> None:
    """Vouch that each of the INVITES goes to a real home, and print it again with that signature.

    Give - to read them from standard input, one a line. Meters that join with these invites share sums only with each
    other, so the coordinator cannot invent meters. Run this away from the coordinator, and hand the invites to the
    homes yourself.
    """
    from coordinator.config import enrolment_key
    from edge_sdk.protocol.enrolment import fingerprint
    from edge_sdk.protocol.invite import Invite

    texts = sys.stdin.read().split() if invites == ("-",) else invites
    parsed = [Invite.parse(text) for text in texts]
    signing_key = enrolment_key.create(key) if new_key else enrolment_key.read(key)
    for invite in parsed:
        click.echo(invite.countersigned(signing_key).text())
    click.echo(f"`edge-sdk status` shows this key as {fingerprint(bytes(signing_key.verify_key))}.", err=True)
