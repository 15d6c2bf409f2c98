"""The three ways to describe one appliance's current. Each is a pure function of an `Observation`.

    spectrum    `harmonics`: powers, harmonics and inrush, as named numbers
    trajectory  `vi_image`: current against voltage
    markov      `mtf_image`: how the current moves between its levels
    pictures    either image as a PNG, for people

A meter calls them on a few cycles at a time, where numpy's overhead is most of the cost. So they sum with
`np.add.reduce`, and work in place.
"""

from edge_sdk.features.signatures.markov import mtf, mtf_image
from edge_sdk.features.signatures.pictures import IMAGE_KINDS, render_png
from edge_sdk.features.signatures.spectrum import harmonics
from edge_sdk.features.signatures.trajectory import vi_image

__all__ = ["IMAGE_KINDS", "harmonics", "mtf", "mtf_image", "render_png", "vi_image"]
