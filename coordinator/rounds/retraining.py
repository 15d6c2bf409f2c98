"""Giving the default method's meters an image encoder that has learnt from the fleet.

`fedcoord distill` runs this in a process of its own. It trains the encoder that ships so that, under the group's head,
it gives the ensemble's answers on the public set. The head stays, so no privacy budget is spent.
"""

from dataclasses import replace

from coordinator.rounds.global_model import GlobalModel
from coordinator.store import FleetStore
from coordinator.store.progress import GroupEntry
from coordinator.store.registry import Version
from coordinator.training.catalogue import Catalogue
from edge_sdk.core.observation import unpack_observations
from edge_sdk.features.encoders.blocks import blocks_spec
from edge_sdk.methods.heads import Heads
from firmware_bridge.core.errors import Refusal

METHOD, GROUP = "heads", "blocks:builtin"
_LEAST_GAIN = 0.05  # A share of the loss. Every meter must fetch a new encoder, and embed its examples again.


def can_retrain(store: FleetStore) -> bool:
    """Whether the group has a model that began with the encoder that ships, and has learnt more than noise."""
    progress, version = store.progress.get(METHOD), store.registry.current(METHOD)
    if not (progress and progress.rounds and version and GROUP in version.models):
        return False
    return progress.groups[GROUP].features.origin == blocks_spec() and (GROUP in progress.clear or not progress.cost)


def retrain(store: FleetStore, catalogue: Catalogue | None = None) -> Version:
    """Train the encoder, and publish the group's model with it. One that validates worse is held back, and not kept.

    Raises:
        Refusal: There is nothing to train on or to gain, or the fleet was rebuilt meanwhile.
    """
    from coordinator.training.distill.encoder import trained_encoder  # It loads torch.

    settings = store.settings
    model = GlobalModel(METHOD, store, settings, catalogue or Catalogue(store, settings))
    method = model.method
    assert isinstance(method, Heads)
    progress, ensemble = model.progress, method.ensemble(model.state, model.fleet)
    old = progress.groups[GROUP]
    if progress.public is None or ensemble is None:
        raise Refusal("the fleet has no ensemble on a public set to train its encoder on")
    store.db.set("distilled", store.registry.latest)
    public = unpack_observations(store.blobs.get(progress.public))
    head = method.sharpness * method.own_head(model.state, model.fleet, GROUP)
    file, before, after = trained_encoder(head, public, ensemble, settings.distill, settings.seed)
    losses = f"its cross-entropy with the ensemble is {after:.2f}, from {before:.2f}"
    if not after < (1 - _LEAST_GAIN) * before:
        raise Refusal(f"the encoder stays as it is, since training gained too little: {losses}")

    def adopt(entry: GroupEntry) -> None:
        model.save(replace(model.progress.edited(), groups=model.progress.groups | {GROUP: entry}))
        model.load()

    with store.db.transaction():
        model.load()
        if model.progress.epoch != progress.epoch:
            raise Refusal("the method was rebuilt while its encoder was being trained")
        adopt(replace(old, features=old.features.trained(file), encoder=store.blobs.put(file)))
        version = model.publish([GROUP], f"with a new encoder: {losses}")
        assert version is not None
        if not version.published:
            adopt(old)
        store.db.set("distilled", version.number)
    return version
