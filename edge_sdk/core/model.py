"""A model as the meters of one group receive it: a header that says what it is, and its method's arrays.

The same bytes are stored on both ends, sent over the broker, and kept in a model file. The fields of `ModelHeader` are
stored by name, and a reader passes over those that it does not know.
"""

import hashlib
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import msgpack

from edge_sdk.core.arrays import Arrays, pack_arrays, unpack_arrays
from edge_sdk.core.profile import FeatureSpec
from edge_sdk.core.settings import from_mapping
from firmware_bridge.core.errors import DataError, SettingError

MODEL_FORMAT = 1


@dataclass(frozen=True)
class BlobRef:
    """Names bytes by their SHA-256. In a signed message it signs the bytes too."""

    digest: bytes
    size: int

    @classmethod
    def of(cls, data: bytes) -> "BlobRef":
        """Return the reference to `data`."""
        return cls(hashlib.sha256(data).digest(), len(data))


@dataclass(frozen=True)
class ModelHeader:
    """What a model's arrays mean."""

    method: str
    settings: dict[str, Any]
    vocabulary: tuple[str, ...]
    features: FeatureSpec
    group: str = ""
    epoch: str = ""
    """Changes when the method starts afresh; a meter's personal state belongs to one epoch."""
    files: dict[str, BlobRef] = field(default_factory=dict)
    """Larger parts, fetched once: `encoder`, `public`, and any that the method adds."""
    second_opinion: bool = False
    """Whether it names only what the shipped model cannot, as befits one learnt through noise, or of few appliances."""


@dataclass(frozen=True)
class Model:
    """A header and the method's arrays."""

    header: ModelHeader
    arrays: Arrays

    def pack(self) -> bytes:
        """Return the form that is stored and sent."""
        header = asdict(replace(self.header, files=dict(sorted(self.header.files.items()))))
        return bytes(msgpack.packb({"format": MODEL_FORMAT, "header": header, "arrays": pack_arrays(self.arrays)}))

    @classmethod
    def unpack(cls, data: bytes) -> "Model":
        """Read what `pack` wrote."""
        try:
            content = msgpack.unpackb(data)
            if content["format"] != MODEL_FORMAT:
                raise DataError(f"the model has format {content['format']}; upgrade edge-sdk to read it")
            header = from_mapping(ModelHeader, content["header"], strict=False)
            return cls(header, unpack_arrays(content["arrays"]))
        except (ValueError, TypeError, KeyError, AttributeError, SettingError) as error:
            raise DataError(f"not an edge-sdk model, or a damaged one ({error})") from error
