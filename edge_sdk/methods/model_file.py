"""Any method's model as one file, which users own and can give to a meter or to another fleet.

It is a zip of the model as meters receive it (`edge_sdk.core.model`), and of each file that its header lists.
"""

import io
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from edge_sdk.core.model import BlobRef, Model
from firmware_bridge.core.errors import DataError

_MODEL_PART = "model.msgpack"
_LARGEST_BYTES = 1 << 30  # VGG16 in float32 takes half of this.


@dataclass(frozen=True)
class ModelFile:
    """A model, with all that it needs to run."""

    model: Model
    blobs: dict[BlobRef, bytes]

    @classmethod
    def of(cls, model: Model, read_file: Callable[[str], bytes]) -> "ModelFile":
        """Gather the files that a model's header lists, by their names."""
        return cls(model, {ref: read_file(name) for name, ref in model.header.files.items()})

    @classmethod
    def read(cls, path: str | Path) -> "ModelFile":
        """Open a file. Its parts are known by their digests, so none can be damaged or another model's.

        Raises:
            DataError: It cannot be read, or is not a whole model.
        """
        try:
            with zipfile.ZipFile(Path(path).expanduser()) as archive:
                if sum(part.file_size for part in archive.infolist()) > _LARGEST_BYTES:
                    raise ValueError(f"it unpacks to over {_LARGEST_BYTES >> 20} MB")
                model = Model.unpack(archive.read(_MODEL_PART))
                parts = (archive.read(name) for name in set(archive.namelist()) - {_MODEL_PART})
                blobs = {BlobRef.of(part): part for part in parts}
            if lacking := [name for name, ref in model.header.files.items() if ref not in blobs]:
                raise ValueError(f"its {lacking[0]} is missing, or another model's")
        except OSError as error:
            raise DataError(f"the model {path} cannot be read: {error.strerror}") from error
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, KeyError, ValueError, DataError) as error:
            advice = "an ONNX graph is for other programs" if Path(path).suffix.lower() == ".onnx" else "copy it again"
            raise DataError(
                f"{path} is not a whole model ({error}); {advice}, and `fedcoord models --export FILE.model` writes one"
            ) from error
        return cls(model, blobs)

    def file(self, name: str) -> bytes:
        """Return one of the files that the header lists."""
        return self.blobs[self.model.header.files[name]]

    def write(self, path: str | Path) -> None:
        """Write what `read` reads. Equal models give equal files."""
        parts = {_MODEL_PART: self.model.pack()} | {name: self.file(name) for name in sorted(self.model.header.files)}
        with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
            for name, data in parts.items():
                archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
        Path(path).expanduser().write_bytes(packed.getbuffer())
