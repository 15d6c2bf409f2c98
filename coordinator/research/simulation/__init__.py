"""Whole fleets in one process: the real state machines of both ends, joined in memory or by a broker.

fleet     `SimulatedFleet`: a coordinator and its meters, stepped by one of `links`
local     `LocalFleet`: that, for a user's own `Meter`s
embedded  `EmbeddedFleet`: that, for an experiment, whose examples are features already
plain     `PlainFleet`: the same interface with no protocol at all, for baselines
swarm     thousands of meters, for a coordinator that runs elsewhere
"""
