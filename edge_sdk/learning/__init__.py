"""What the learning methods are built from. A model is named arrays: an optional extractor, under a linear head.

    features -> extractor (none, a numpy MLP, or a torch network) -> head -> loss

In numpy, so that every meter can train a head:

    head, losses, optimisers   the head, its gradients, and SGD and Adam
    networks, extractors       each extractor's shapes, and the interface that runs one
    settings, gate             shared settings, and FedCACP's gate

In torch, and imported only when a model needs them:

    tensors, passes            arrays to and from a device, export to ONNX, and CUDA graphs
    convolutions, drawn_images, imagenet, pretrained   the convolutional extractors, and ImageNet's weights
"""
