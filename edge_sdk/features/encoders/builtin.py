"""The built-in encoder: a small network for V-I and MTF images, which ships in the package as an ONNX file.

It is distilled from ImageNet networks, on PLAID's cycles (Medico et al. 2018, CC BY 4.0) and simulated appliances.
`fedcoord first-day encoder` rebuilds it, through `coordinator.training.shipped.encoder`.
"""

import functools
import hashlib
from pathlib import Path

FILE = Path(__file__).with_name("builtin.onnx")
SIDE = 32
"""Of the image that it takes."""
SIZE = 64
"""Of the embedding that it returns."""


def builtin_file() -> bytes:
    """Return the ONNX file that ships."""
    return FILE.read_bytes()


def builtin_parameters(file: bytes | None = None) -> dict[str, object]:
    """Return what a feature map says of the encoder that ships, or of another file of the same shape."""
    return {"side": SIDE, "size": SIZE, "digest": hashlib.sha256(file).hexdigest() if file else _shipped_digest()}


@functools.cache
def _shipped_digest() -> str:
    return hashlib.sha256(builtin_file()).hexdigest()
