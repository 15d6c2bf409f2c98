"""One HTML page that holds a whole experiment, and needs no other file."""

import base64
import io
from collections.abc import Sequence
from typing import Any

import jinja2
import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from coordinator.research.experiment import text
from coordinator.research.experiment.results import Table

_STYLE: Any = {"text.parse_math": False, "svg.hashsalt": "report", "font.size": 9, "axes.edgecolor": "#8a949c"}
_LINES = {"federated": "-", "local": "--", "central": "-."}


def as_html(dataset: str, tables: Sequence[Table]) -> str:
    """Return the report: scores, tests, learning curves, confusion matrices, class mixes and settings."""
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return pages.get_template("report.html").render(dataset=dataset, tables=tables, text=text, curves=_curves)


def _curves(table: Table) -> str:
    """Return the learning curves as the address of an image, or nothing where no row has one."""
    results = [result for result in table.results if result.curve]
    if not results:
        return ""
    last = max(result.curve_from + len(result.curve) - 1 for result in results)
    with matplotlib.rc_context(_STYLE):
        figure = Figure((8.5, 3.4), layout="constrained")
        axes = figure.subplots()
        lines = []
        for result in results:
            means = [point.mean for point in result.curve]
            rounds = range(result.curve_from, result.curve_from + len(means))
            [line] = axes.plot(rounds, means, _LINES[result.entry.mode], marker="o", markevery=[-1], ms=4)
            low, high = zip(*((min(point.values), max(point.values)) for point in result.curve), strict=True)
            axes.fill_between(rounds, low, high, color=line.get_color(), alpha=0.12, linewidth=0)
            axes.plot([rounds[-1], last], [means[-1]] * 2, ":", color=line.get_color(), linewidth=1)
            lines.append(line)
        bottom, top = axes.get_ylim()
        axes.set(xlabel="round", ylabel=text.label(table.curve_label), ylim=(max(bottom, 0), min(top, 1.01)))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", color="#e6eaed")
        figure.legend(lines, [r.entry.name for r in results], loc="outside right upper", frameon=False)
        image = io.BytesIO()
        figure.savefig(image, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
