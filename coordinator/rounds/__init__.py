"""The coordinator as a state machine: frames and the time go in, frames come out."""
