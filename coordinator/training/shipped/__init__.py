"""Makes the models that ship with a meter. `fedcoord first-day` runs all this, and no fleet ever does.

    simulated   appliances as circuits with random parts
    measuring   what a random meter would make of one
    material    PLAID, its variations and the simulated houses, as weighted examples
    fitting     the heads of `edge_sdk.methods.shipped`, from that material
    encoder     the built-in image encoder, from ImageNet networks
    separator   the network that gives an appliance's watts from the total

The heads are the same every time. Build them again after a change to the encoder or to the examples: a test fails until
you do. `coordinator.research.shipped` scores them.
"""
