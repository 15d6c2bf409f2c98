"""What the coordinator keeps, in one SQLite file, `fleet.db`. The running coordinator and every command open it.

Start with `fleet`, whose `FleetStore` holds one object for each part: the meters in `roster`, the published models in
`registry`, the log of rounds in `rounds`, each method's state in `progress`, and `name_requests`. `migrations` opens
the files of earlier releases, and `replication` copies the file's rows to a standby.

The file grows with the number of invites, and not with time. Each part keeps a fixed amount of history, its `KEPT_`
constants, and `FleetStore.tidy` frees the models that nothing names any more. SQLite uses freed pages again.
"""

from coordinator.store.fleet import FleetStore, open_fleet

__all__ = ["FleetStore", "open_fleet"]
