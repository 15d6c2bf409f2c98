"""A coordinator that outlives its machine.

One coordinator is active, and any others are standbys. They share a change log, which is a JetStream stream on the
fleet's NATS cluster. NATS keeps three copies of it and puts its entries in one order, so there is no consensus here.

    active:   fleet.db --changed rows--> log (sealed) --> fleet.db    :standby
                  |                       ^                   |
                  frames, once the log    heartbeats          takes over when the heartbeats stop
                  has the rows

* Nothing is announced before it is in the log: no frame leaves the coordinator, and no command succeeds. So a standby
  knows every published model, round number, invite, revocation and spent budget that anybody else knows.
* The log is also the lease. Each entry is accepted only if it follows the last one that its writer knows. A standby
  takes over by writing one. After that the earlier coordinator, were it only paused or cut off, can write nothing, and
  so can announce nothing new. Clocks decide only how soon this happens.
* A takeover is otherwise a restart: the new coordinator goes on from its store, and meters open new sessions.

Litestream was not chosen, as it copies a change only after the commit, and could lose a model that meters already have.

Read `coordinator.store.replication` first, then `log`, `roles` and `setup`. `duplicates` covers the case that the log
does not: two coordinators of one fleet that share none.
"""
