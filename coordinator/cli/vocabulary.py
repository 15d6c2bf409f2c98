"""`fedcoord vocabulary`."""

from pathlib import Path

import click

from coordinator.cli.options import state_option


@click.command()
@click.option("--add", metavar="APPLIANCE", multiple=True, help="Add a name. Nothing learnt is lost.")
@click.option("--ask", is_flag=True, help="Ask the meters, during the next day, which names they lack.")
@click.option("--wanted", is_flag=True, help="List the names that enough homes have asked for.")
@state_option
def vocabulary(add: tuple[str, ...], ask: bool, wanted: bool, state: Path) -> None:
    """List the appliances that the fleet learns, or add one.

    Only meters that joined with --share-names say which names they lack, and the answers do not say who gave them.
    """
    from coordinator.rounds.name_poll import HOMES_THROUGH_NOISE
    from coordinator.store import open_fleet

    with open_fleet(state) as store:
        store.add_names(add)
        exact = store.db.get("settings", {}).get("privacy", {}).get("exact")  # Readable without a method's plug-in.
        if ask:
            store.name_requests.ask()
        names, requested = store.vocabulary, store.name_requests.wanted(store.vocabulary)
    homes = "three" if exact else f"about {HOMES_THROUGH_NOISE}"
    if ask:
        click.echo(f"The meters will be asked. `fedcoord vocabulary --wanted` shows a name once {homes} homes want it.")
    elif wanted:
        lines = [f"{count:>5} homes  {name}" for name, count in requested.items()]
        click.echo("\n".join(lines) or f"No name is wanted by {homes} homes yet. --ask asks the meters again.")
    else:
        click.echo("\n".join(names))
