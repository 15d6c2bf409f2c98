"""How a household gives, corrects and takes back names.

Start with `labels`, which keeps what was said and has the past named again. `intervals` works out what a tap or a pair
of times is about, and `run_names` gives a waveform meter's runs their names. `renaming` renames, merges and forgets
whole appliances. `demonstration` and `plugs` make labels: from switching an appliance on and off, and from smart plugs.
"""
