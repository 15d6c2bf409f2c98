"""The same round as `secure_sum`, with 400,000 values."""

from typing import Any

from benchmarks import secure_sum


def run() -> dict[str, Any]:
    """Here the masks and the bytes dominate."""
    return secure_sum.run(400_000, target=7.0)
