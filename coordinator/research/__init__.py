"""What a researcher uses. A served fleet imports none of it.

simulation  whole fleets in one process, from the real state machines of both ends
experiment  `fedcoord experiment`: methods compared on a data set, in such fleets
demo        `fedcoord demo`: one such trial through a real broker, told step by step
shipped     the model that ships, scored on houses that it has not seen
"""
