"""The coordinator's half of the secure sum, which adds the meters' vectors without seeing any. Nothing here does I/O.

Read `secure_sum.py` first. It runs the stages, through `seating.py`, `uploads.py` and `unmasking.py` in that order.
`stage.py` times each wait, and `sizing.py` chooses the graph. `noise.py` sizes the privacy noise that a sum asks for,
and `batches.py` keeps sums without noise apart.
"""
