"""An operator's own ONNX file, tried before any meter fetches it."""

from pathlib import Path

import numpy as np

from edge_sdk.features.encoders.onnx import OnnxEncoder
from firmware_bridge.core.errors import DataError

_LARGEST_BYTES = 1 << 30
_LARGEST_SIDE = 1024
_LARGEST_EMBEDDING = 8192
_WANTED = (
    "an encoder is one self-contained ONNX file from a float32 image, 1 × 3 × side × side with values "
    f"from 0 to 1, to at most {_LARGEST_EMBEDDING} numbers"
)


def read_own(path: str, default_side: int) -> tuple[bytes, int, int]:
    """Return the file, the side of the image that it takes, and the size of its embedding."""
    file = Path(path).expanduser()
    try:
        if file.stat().st_size > _LARGEST_BYTES:
            raise DataError("it is over 1 GB")
        model = file.read_bytes()
        encoder = OnnxEncoder(model)
        side = _side(encoder, default_side)
        embedding = encoder(np.random.default_rng(0).random((3, side, side), np.float32))
        if not 0 < len(embedding) <= _LARGEST_EMBEDDING:
            raise DataError(f"it returns {len(embedding)} numbers")
        if not np.isfinite(embedding).all():
            raise DataError("it returns numbers that are not finite")
    except OSError as error:
        raise DataError(f"{file}: {error.strerror}; correct its path in [encoders.files]") from error
    except DataError as error:
        raise DataError(f"{file}: {str(error).rstrip('. ')}; {_WANTED}") from error
    return model, side, len(embedding)


def _side(encoder: OnnxEncoder, default: int) -> int:
    shapes = [entry.shape for entry in encoder.session.get_inputs()]
    if len(shapes) == 1 and len(shapes[0]) == 4:
        side = next((size for size in shapes[0][2:] if isinstance(size, int)), default)
        fixed = zip(shapes[0], (1, 3, side, side), strict=True)
        if side <= _LARGEST_SIDE and all(has == wanted for has, wanted in fixed if isinstance(has, int)):
            return side
    raise DataError(f"it takes {' and '.join(map(str, shapes)) or 'no input'}")
