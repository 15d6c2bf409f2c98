"""The coordinator as a state machine: frames and the time go in, frames come out.

Nothing here touches a network or reads a clock of its own for deadlines, so the same code runs in service, in
experiments and under injected faults. All that must outlast a crash is in the store.

A *round* is one call to a cohort of meters, and the secure sums of their answers. A *training job* is the rounds that
follow new examples. Read in this order:

1. `states`: the one table of a job's states, and of the events that move it.
2. `job`: follows that table. It asks `planning` whom to call, runs a `round`, and asks `outcomes` what came of it.
3. `aggregator` runs a method's coordinator half, and `global_model` keeps its state and publishes its models.
4. What a job consults: `pacing` (privacy budgets), `suspects` (bad meters), `batches` (who was counted with whom) and
   `name_poll`, all reached through a `context`.
5. `scheduler`: one method's jobs. `node`: every method's scheduler, behind the meters' `sessions` and `presence`.
6. `operations` and `retraining`: what other processes may do to the same store.
"""
