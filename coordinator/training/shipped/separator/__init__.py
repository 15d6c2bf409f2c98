"""Defines, trains and exports the separator that `edge_sdk.methods.separator` runs. It needs torch."""
