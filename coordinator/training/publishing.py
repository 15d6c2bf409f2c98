"""The gate between training and the meters. Every new version is recorded, but one is held back if it:

- has weights or answers that are not finite;
- scores below the version in use on the validation set, or far below it if that set is simulated;
- was trained through noise, and is worse than the shipped head that it would replace (see `forgetting`);
- or does worse than the last in most of the homes that tried it.
"""

import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np

from coordinator.store import FleetStore
from coordinator.store.registry import SHIPPED_SCORES, Version
from coordinator.training.catalogue import Catalogue
from edge_sdk.core.model import Model
from edge_sdk.methods.method import is_private
from firmware_bridge.core.errors import DataError
from firmware_bridge.core.plugins import PluginError

_TELLING = 0.5
"""Below this share of its ceiling, a score on simulated appliances says too little about a model of real ones."""

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Verdict:
    """What one group's meters say of a model, having tried it on examples that they kept out of training."""

    score: float
    """The mean of the homes that had enough such examples."""
    scored: int
    against: int
    """The homes in which it does clearly worse than the model before."""
    homes: int

    @property
    def worse(self) -> bool:
        """Whether most homes are against it. No single one can then hold a model back, or pass it."""
        return 2 * self.against > self.homes


def publish(
    store: FleetStore,
    catalogue: Catalogue,
    draft: Version,
    models: Mapping[str, Model],
    gated: bool = True,
    verdicts: Collection[Verdict] = (),
) -> Version:
    """Record a version with these models beside those of `draft`. Their files must be in the store.

    The meters' `verdicts` take the place of a simulated validation set, which says less. With noise there are none,
    so a model must also be no worse than the shipped head that it would replace.
    """
    registry, current = store.registry, store.registry.current(draft.track)
    scores: dict[str, float] = {}
    try:
        for group, model in models.items():
            if not all(np.isfinite(array).all() for array in model.arrays.values()):
                raise DataError("its weights are not finite")
            if (score := catalogue.score(model)) is not None:
                scores[group] = score
        validated = gated and not (verdicts and catalogue.simulated)
        objection = _worse(store, catalogue, current, scores) if current and validated else ""
        for model in models.values():
            if gated and not objection and is_private(model.header.settings):
                objection = catalogue.below_shipped(model)
    except (DataError, PluginError) as error:
        objection = str(error)
    for verdict in verdicts:
        if verdict.worse:
            objection = f"it does worse than the last in {verdict.against} of {verdict.homes} homes"
    homes = sum(verdict.scored for verdict in verdicts)
    files = {*draft.files, *(ref for model in models.values() for ref in model.header.files.values())}
    # `fedcoord status` shows the shipped model's score beside a published one's.
    shipped = [] if objection else [catalogue.shipped_score(models[group]) for group in scores]
    with store.db.transaction():
        if shipped:
            store.db.set(SHIPPED_SCORES, store.db.get(SHIPPED_SCORES, {}) | {draft.track: fmean(shipped)})
        version = registry.add(
            replace(
                draft,
                models=draft.models | {group: store.blobs.put(model.pack()) for group, model in models.items()},
                files=tuple(files),
                score=fmean(scores.values()) if scores else draft.score,
                home_score=sum(each.score * each.scored for each in verdicts) / homes if homes else None,
                homes=homes,
                published=not objection,
                note=f"{draft.note}; held back: {objection}" if objection else draft.note,
            )
        )
    if objection:
        _log.warning("%s version %d is held back: %s", version.track, version.number, objection)
    return version


def _worse(store: FleetStore, catalogue: Catalogue, current: Version, scores: Mapping[str, float]) -> str:
    """Compare on the groups that both have. The old models are scored afresh, as the set may have changed."""
    models = {group: store.registry.model(current, group) for group in scores.keys() & current.models.keys()}
    before = {group: score for group, model in models.items() if (score := catalogue.score(model)) is not None}
    if not before:
        return ""
    old, new = fmean(before.values()), fmean(scores[group] for group in before)
    if catalogue.simulated:
        ceiling = fmean(catalogue.ceiling(models[group].header.vocabulary) for group in before)
        worse = old >= _TELLING * ceiling and new < old / 2
    else:
        worse = new < old - 1e-9
    return f"it scores {new:.3f} in validation, and version {current.number} scores {old:.3f}" if worse else ""
