"""The demo's picture: what the meters saw, and what learning together gained."""

import io
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.image import imread

from coordinator.research.experiment.corpus import Corpus
from coordinator.research.experiment.results import Table
from edge_sdk.features.signatures import render_png

_SHOWN = 8
_KINDS = {"vi": "V-I", "mtf": "MTF"}


def draw(path: Path, dataset: str, table: Table, corpus: Corpus) -> None:
    """Write the picture. A feature table has no waveforms, so it gets the results alone."""
    seen = {each.appliance: each.observation for each in reversed(corpus.examples) if each.observation.has_waveform}
    names = sorted(seen)[:: max(round(len(seen) / _SHOWN), 1)][:_SHOWN]
    with matplotlib.rc_context({"text.parse_math": False, "font.size": 9}):
        figure = Figure((10, 5.0 if names else 2.2), layout="constrained")
        grid = figure.add_gridspec(3 if names else 1, max(len(names), 1))
        for row, (kind, title) in enumerate(_KINDS.items()):
            for column, name in enumerate(names):
                axes = figure.add_subplot(grid[row, column])
                axes.imshow(imread(io.BytesIO(render_png(seen[name], kind))))
                axes.set(xticks=[], yticks=[], ylabel="" if column else title)
                if row == 0:
                    axes.set_title(name if len(name) < 17 else f"{name[:15]}…", fontsize=9)
        axes = figure.add_subplot(grid[-1, :])
        results = table.results[::-1]  # Bars count from the bottom.
        together = [result.entry.mode == "federated" for result in results]
        labels = [f"{'together' if fed else 'alone'}\n{r.entry.name}" for r, fed in zip(results, together, strict=True)]
        scores = [result.scores["accuracy"].mean for result in results]
        bars = axes.barh(labels, scores, 0.6, color=["#0b7a5c" if fed else "#b9c1bc" for fed in together])
        axes.bar_label(bars, fmt="%.2f", padding=4)
        tested = "houses that took no part" if table.plan.split == "leave-house-out" else "held-out recordings"
        axes.set(xlim=(0, 1.05), xlabel=f"accuracy on {tested} (data: {dataset})")
        axes.spines[["top", "right"]].set_visible(False)
        figure.savefig(path, format="png", dpi=110)
