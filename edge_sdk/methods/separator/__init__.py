"""The separator: one frozen network that gives any appliance's watts from the house's total.

    readings -> five numbers a minute (`summary`) -> encoder, once for a day -------------------+
                                                                                                v
    a type's vector, and up to three labelled intervals -> prompt (`prompts`) -> decoder, for each appliance
                                                                                                |
    watts that never add up to more than the house used <- sharing out (`separation`) <---------+

Read `types`, `summary`, `network`, `prompts` and `separation`, and then `method`, by which a fleet improves the types'
vectors. Nothing here reads or writes a store. `coordinator.training.shipped.separator` defines and trains the network.
The nearest published work is RefQuery (arXiv 2603.04998).
"""
