"""From an observation to a row of numbers that a head can score. Nothing here is trained on a meter.

    Observation -> `signatures` (harmonics, V-I image, MTF image) -> `encoders` (a frozen map) -> features

Read `signatures` first, and then `encoders`.
"""
