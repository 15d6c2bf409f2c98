"""A table of results in words and figures, for the terminal and the report alike."""

import textwrap
from collections.abc import Sequence
from typing import Any

from coordinator.research.experiment import statistics
from coordinator.research.experiment.results import Result, Table
from coordinator.research.experiment.statistics import Spread
from coordinator.research.experiment.study import written

MARK = "*"
_WIDTH = 110


def label(score: str) -> str:
    """Return a score's name as a heading."""
    return score.replace("macro_f1", "macro-F1").replace("_", " ").replace("f1", "F1")


def mean_text(spread: Spread | None) -> str:
    """Return the mean, with the deviation where there are several seeds."""
    if spread is None:
        return "-"
    return f"{spread.mean:.3f}" + ("" if spread.deviation is None else f" ± {spread.deviation:.3f}")


def cells(table: Table) -> list[list[str]]:
    """Return the headings, then a row for each result."""
    first, *others = map(label, table.columns)
    against = {pair.worse: _p_text(pair) for pair in table.pairs() if pair.better == table.winners[0]}
    repeated = ["95% interval", "p"] if table.plan.seeds > 1 else []
    headings = ["method", first, *repeated, *others, "rounds", "MB a meter", "CPU s"]
    return [headings, *(_row(table, result, against.get(result.entry.name, "-")) for result in table.results)]


def verdict(table: Table) -> str:
    """Return which row wins, and whether its lead is more than chance. A single row has no verdict."""
    if not (winners := table.winners):
        return ""
    score = table.columns[0]
    said = [f"{_listed(winners)} {'has' if len(winners) == 1 else 'tie for'} the best {label(score)}."]
    leads = [pair for pair in table.pairs() if pair.better == winners[0] and pair.worse not in winners]
    kinds = {
        "The lead over {} is significant.": [pair.worse for pair in leads if pair.significant],
        "The lead over {} may be chance.": [p.worse for p in leads if p.p is not None and not p.significant],
        f"The lead over {{}} cannot be tested, as it does not vary between {table.resampled} or seeds.": [
            pair.worse for pair in leads if pair.p is None
        ],
    }
    if leads and len(table.spreads(score)[winners[0]].left_out) < 2:
        said.append("Too little is tested to tell a lead from chance; test on more houses.")
    elif table.plan.seeds > 1:
        said += [sentence.format(_listed(names)) for sentence, names in kinds.items() if names]
    elif leads:
        said.append("One seed cannot tell a lead from chance; give --seeds.")
    modes = {result.entry.name: result.entry.mode for result in table.results}
    federated = {name: spread for name, spread in table.spreads(score).items() if modes[name] == "federated"}
    if len(federated) > 1 and federated.keys().isdisjoint(winners):
        said.append(f"Best of the federated rows: {_listed(statistics.winners(score, federated))}.")
    return " ".join(said)


def pair_cells(table: Table) -> list[list[str]]:
    """Return the headings, then a row for each pair of results; nothing where the table itself says as much."""
    if table.plan.seeds == 1 or len(table.results) < 3:
        return []
    rows = [["better", "worse", f"lead in {label(table.columns[0])}", "p", "significant"]]
    for pair in table.pairs():
        significant = "yes" if pair.significant else "no"
        finding = "no test" if pair.p is None else significant
        rows.append([pair.better, pair.worse, f"{pair.lead:.3f}", _p_text(pair), finding])
    return rows


def legend(table: Table) -> str:
    """Return what the columns beside the scores mean."""
    said = ["One seed." if table.plan.seeds == 1 else f"Mean ± deviation over {table.plan.seeds} seeds."]
    if table.winners:
        said.append(f"{MARK} marks the winner.")
    if table.plan.seeds > 1:
        said.append(f"The interval allows for other {table.resampled} as well as other seeds.")
    if table.winners and table.plan.seeds > 1:
        said.append(
            f"p is a two-sided t-test of {label(table.columns[0])} against {table.winners[0]}, on the same "
            f"{table.resampled} and seeds, with Holm's correction for all pairs; "
            f"under {statistics.LEVEL:g} is significant."
        )
    return " ".join([*said, "Rounds, bytes (sent and received) and CPU time are those of one trial."])


def settings(table: Table) -> list[tuple[str, str]]:
    """Return the settings that were used. A row is given in full, or by how it differs from one of the same method."""
    found = [("all rows", _assignments({name: written(value) for name, value in table.used.items()}))]
    in_full: dict[str, tuple[str, dict[str, str]]] = {}
    for result in table.results:
        entry = result.entry
        own, fleet = _values(result.used["method"]), _values(result.used["fleet"])
        like, usual = in_full.setdefault(entry.method, (entry.name, own))
        if like == entry.name:
            said = f"method {entry.method}: {_assignments(own)}"
        else:
            changes = _assignments({name: value for name, value in own.items() if value != usual.get(name)})
            said = f"the settings of {like}" + (changes and f", but {changes}")
        found.append((entry.name, f"{_assignments(fleet)}; {said}"))
    return found


def as_text(table: Table) -> str:
    """Return a table from `run_experiment` as `fedcoord experiment` prints it."""
    used = [f"  {name}: {values}" for name, values in settings(table)]
    parts = [
        _wrapped([table.plan.title, table.protocol]),
        _aligned(cells(table)),
        _wrapped([verdict(table)]),
        _aligned(pair_cells(table)),
        _wrapped([legend(table), *(f"Note: {note}" for note in table.notes)]),
        _wrapped(["Settings used:", *used], indent="    "),
    ]
    return "\n\n".join(filter(None, parts))


def _row(table: Table, result: Result, p_text: str) -> list[str]:
    first, *others = (result.scores.get(name) for name in table.columns)
    interval = "{:.3f} to {:.3f}".format(*first.interval) if first and first.interval else "-"
    return [
        result.entry.name,
        mean_text(first) + f" {MARK}" * (result.entry.name in table.winners),
        *([interval, p_text] if table.plan.seeds > 1 else []),
        *map(mean_text, others),
        f"{result.rounds:.0f}",
        f"{result.bytes_per_meter / 1e6:.2f}" if result.bytes_per_meter else "-",
        f"{result.cpu_s:.1f}",
    ]


def _p_text(pair: statistics.Pair) -> str:
    return "-" if pair.p is None else f"{pair.p:.2g}"


def _listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _values(used: dict[str, Sequence[Any]]) -> dict[str, str]:
    return {name: " or ".join(map(written, values)) for name, values in used.items()}


def _assignments(values: dict[str, str]) -> str:
    return ", ".join(f"{name}={value}" for name, value in values.items())


def _aligned(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _wrapped(paragraphs: list[str], indent: str = "") -> str:
    wrapper = textwrap.TextWrapper(_WIDTH, subsequent_indent=indent, break_on_hyphens=False)
    return "\n".join(map(wrapper.fill, filter(None, paragraphs)))
