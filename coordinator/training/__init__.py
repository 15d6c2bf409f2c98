"""All that the coordinator does with models, apart from the rounds that train them.

reference, catalogue    its own public and validation sets, and the feature maps that it offers its groups
encoders                making those maps' frozen networks
publishing, forgetting  the checks that a model must pass before meters get it
distill                 training the image encoder and the student on what the fleet knows
files, graph            a model as a file, or as one ONNX graph
shipped                 making the models that ship with a meter
"""
