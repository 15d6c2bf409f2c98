"""What a meter and the coordinator say to each other, and the meter's half of the secure sum. Nothing does I/O.

Meters publish to `edge-sdk/FLEET/up/METER` and listen on `edge-sdk/FLEET/down/METER`, at QoS 0. The broker may lose,
repeat or forge anything, so the two ends authenticate, retry and drop repeats themselves. Read in this order:

1. `messages.py`, `frames.py` and `beats.py`: what is said, and how it travels. `transfer.py` fetches large values.
2. `invite.py` and `enrolment.py`: how a meter joins, and how others know that it is real.
3. `graph.py`, `masking.py` and `holding.py`: one secure sum, over `ring.py`, `shamir.py` and `noise.py`.
4. The rest: two ways to tell the fleet of an appliance's name without saying whose it is.
"""
