"""A meter as a member of a fleet: it fetches models, trains in rounds, and guards its household's limits.

Read in this order:

1. `joining` redeems an invite, which leaves a `membership`.
2. `client` is the thread that carries frames over the `broker`. All that it drives does no networking.
3. `node` is the meter's state machine. It speaks through an `uplink`, and keeps its models in a `library`.
4. `participation` takes it through a round's secure sums, and `trainer` computes what goes into them, from `examples`.
   `polls` answers the sums that train nothing.
5. What protects the home across rounds: `budget` for noisy sums, and for exact ones `sent` and `stock`.
6. `status` tells other processes how all this stands.
"""
