"""The choices that a plan leaves open, made to suit the data, and the resulting protocol in words."""

from dataclasses import replace

from coordinator.research.experiment.corpus import Corpus
from coordinator.research.experiment.plan import Plan
from coordinator.research.experiment.profiles import profiles
from coordinator.research.experiment.splits import Partition
from coordinator.research.experiment.training import USUAL_FLOOR
from firmware_bridge.core.errors import SettingError

DEFAULT_METHOD = "ridge"  # An experiment has no shipped model to start from, and this needs none.
_METERS = 5  # As in the FedCACP paper.
_PUBLIC_SHARE, _VALIDATION_SHARE = 0.2, 0.05


def settle(plan: Plan, corpus: Corpus) -> Plan:
    """Fill in the plan. Each choice holds for the whole table, so that its rows train on the same data."""
    entries = plan.entries(DEFAULT_METHOD)
    aggregators = [entry.aggregator() for entry in entries]
    second = corpus.own < len(corpus.examples)
    split = _split(plan, corpus, second)
    unseen = second or split == "leave-house-out"
    if unseen and plan.score == "personal":
        raise SettingError("a house that took no part has no personal score; leave score open")
    personal = not unseen and any(aggregator.personal for aggregator in aggregators)
    score = plan.score or ("personal" if personal else "pooled")
    names = [entry.name for entry in entries]
    if score == "personal":  # Under skew it flatters every method, most of all a meter that learns alone.
        names.append("local")
    meters = plan.meters
    if meters is None and split in ("iid", "dirichlet"):
        meters = max(_METERS, *(USUAL_FLOOR * len(profiles(plan, entry)) for entry in entries))
    public = any(aggregator.needs_public for aggregator in aggregators)
    if public and plan.public_share == 0:
        raise SettingError("a method of this table reads a public set, so public_share must be above 0")
    return replace(
        plan,
        method=tuple(dict.fromkeys(names)),
        split=split,
        meters=meters,
        score=score,
        public_share=_PUBLIC_SHARE * public if plan.public_share is None else plan.public_share,
        validation_share=_VALIDATION_SHARE * public if plan.validation_share is None else plan.validation_share,
    )


def describe(plan: Plan, first: Partition, folds: int, examples: int, classes: int) -> str:
    """Return how the data is divided, with the sizes of the `first` partition, and what the scores mean."""
    dealt = {"iid": "IID", "dirichlet": f"by Dirichlet({plan.alpha:g})"}.get(plan.split, "by house")
    sets = {
        "train": first.training,
        "public": first.public,
        "validation": first.validation,
        "test": first.test,
    }
    sizes = ", ".join(f"{len(rows):,} {name}" for name, rows in sets.items() if len(rows))
    if folds > 1:
        meaning = f"Houses are held out in {folds} folds, and predictions are pooled over the folds."
    elif len(first.held_out):
        meaning = "Scores are on a second data set, which took no part."
    else:
        tested = {"personal": "its own test examples", "pooled": "the test examples of all meters"}
        other = "pooled" if plan.score == "personal" else "personal"
        meaning = (
            f"Scores are {plan.score}: each meter's model on {tested[plan.score]} "
            f"({other}: on {tested[other]}). One unit can be in both training and test."
        )
    return (
        f"{examples:,} examples of {classes} appliances, dealt {dealt} to {len(first.train)} meters "
        f"(first trial: {sizes}). {meaning}"
    )


def _split(plan: Plan, corpus: Corpus, second: bool) -> str:
    if plan.split == "time":
        raise SettingError("--split time is for power series; use iid, dirichlet, house or leave-house-out")
    if plan.split == "leave-house-out" and second:
        return "house"  # The second data set's houses are the ones left out.
    houses = {example.house for example in corpus.examples[: corpus.own]} - {""}
    return plan.split or ("house" if len(houses) >= (plan.meters or USUAL_FLOOR) else "iid")
