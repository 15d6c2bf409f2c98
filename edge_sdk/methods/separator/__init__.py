"""The separator: one frozen network that gives any appliance's watts from the house's total.

    readings -> five numbers a minute (`summary`) -> encoder, once for a day ----------------+
                                                                                             v
    a type's vector, and up to three marked stretches -> prompt (`prompts`) -> decoder, for each appliance
                                                                                             |
    watts that never add up to more than the house used <- sharing out (`separation`) <------+

Nothing here reads or writes a store. docs/power.md has the method, and the data that the weights were trained on.
"""
