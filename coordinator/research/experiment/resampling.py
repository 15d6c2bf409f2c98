"""Which rows of a data set stand or fall together, and so are left out together when a score is resampled."""

from collections.abc import Callable, Sequence

import numpy as np

from edge_sdk.core.arrays import Array
from edge_sdk.core.observation import Labelled

MOST_BLOCKS = 32
"""More houses than this share blocks. Each costs a confusion matrix, and further ones would narrow little."""

_SOURCES: dict[str, Callable[[Labelled], object]] = {
    "houses": lambda example: example.house,
    "units": lambda example: example.unit and (example.appliance, example.unit),
}


def blocks_of(examples: Sequence[Labelled], tested: slice, by_unit: bool) -> tuple[str, Array]:
    """Return what is resampled, as a plural noun, and each row's block.

    That is houses wherever the `tested` rows have several. Otherwise it is units if `by_unit`, or else recordings.
    """
    kinds = ["houses", *["units"] * by_unit]
    kind = next((k for k in kinds if len({*filter(None, map(_SOURCES[k], examples[tested]))}) > 1), "recordings")
    numbers: dict[object, int] = {}
    blocks = np.zeros(len(examples), np.intp)
    for row in range(len(examples))[tested]:
        example = examples[row]
        recording = ("recording", example.house, example.recording or row)
        source = (kind in _SOURCES and _SOURCES[kind](example)) or recording
        blocks[row] = numbers.setdefault(source, len(numbers))
    # Data sets list a type's recordings together, which a shuffle parts.
    return kind, np.random.default_rng(0).permutation(len(numbers))[blocks] % MOST_BLOCKS
