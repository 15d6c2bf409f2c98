"""FedTP-NILM: each appliance's state and watts, from a series of total power alone.

    total watts -> windows -> trunk (a temporal pyramid) -> head (a 1×1 convolution) -> ON or OFF, and watts

The trunk is defined once, in torch. A meter with no torch runs its export in onnxruntime, and trains only the head.

    settings, series         what is asked for; a house's series as examples, and the labels that they give
    windows, distractors     training batches, and the simulated loads that are mixed into them
    network, head            the trunk in torch, and the last layer
    model                    running a model, such as the one that ships
    training, validation     training the whole network, and the paper's schedule
    task, method             what an example is, and the method itself with both halves
    inference, thermostats   from a trained model to clean states
"""
