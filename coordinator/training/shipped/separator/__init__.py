"""Defines, trains and exports the separator that `edge_sdk.methods.separator` runs. It needs torch.

    appliances  random appliances of each type
    bank        those and real submeters, as rows of watts
    houses      batches of made-up houses, built from the bank
    network     the definition
    training    the loss and the loop
    files       to ONNX and back

The weights that ship were trained for 23 minutes on one H100, on ten million made-up days, by a script with the same
network, loss and kinds of houses. Their real appliances are from UK-DALE houses 1, 2, 3 and 5, REFIT house 2, IDEAL
home 175 and tracebase: `weights.LICENSE` has the credits. The network is short of variety in real appliances, and not
of training time. Uses must vary widely in length, or it finds only those that are as long as the labelled ones.
"""
