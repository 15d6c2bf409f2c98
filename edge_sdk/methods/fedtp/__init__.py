"""FedTP-NILM: each appliance's state and watts, from a series of total power alone.

    total watts -> windows -> trunk (a temporal pyramid) -> head (a 1×1 convolution) -> ON or OFF, and watts

The trunk is defined once, in torch. A meter with no torch runs its export in onnxruntime, and trains only the head.

    settings, series, states     what is asked for, a house's series as examples, and the labels that they give
    windows, distractors         training batches, and the simulated loads that are mixed into them
    network, trunk, head         the trunk in torch, the same in ONNX, and the last layer
    training, validation         a round's steps for the whole network, and the paper's schedule
    model, task, method          running a model, what an example is, and the method itself with both halves
    inference, thermostats       from a trained model to clean states
    model_file                   the model that ships, and others from files
"""
