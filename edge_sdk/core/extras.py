"""Says which extra to install when an optional library is missing, so that a light meter never shows a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager

from firmware_bridge.core.errors import Refusal

_EXTRA_OF = {
    **dict.fromkeys(("amqtt", "cryptography", "matplotlib", "nats", "prometheus_client"), "coordinator"),
    **dict.fromkeys(("onnx", "scipy", "threadpoolctl", "tomllib", "dp_accounting"), "coordinator"),
    **dict.fromkeys(("huggingface_hub", "safetensors", "torch", "torchvision"), "torch"),
    **dict.fromkeys(("dask", "distributed"), "cluster"),
}


class MissingExtra(Refusal):
    """The job needs an optional part that is not installed."""


@contextmanager
def naming_extras() -> Iterator[None]:
    """Turn a failed import of an optional library into a refusal that names its extra."""
    try:
        yield
    except ModuleNotFoundError as error:
        library = (error.name or "").partition(".")[0]
        if library not in _EXTRA_OF:
            raise
        extra = _EXTRA_OF[library]
        raise MissingExtra(
            f"this needs {library}, from the [{extra}] extra: in a clone of edge-sdk, "
            f'with Python 3.11 or later, run pip install ".[{extra}]"'
        ) from error
