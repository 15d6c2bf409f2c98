"""Giving the default method's meters an image encoder that has learnt from the fleet."""

from dataclasses import replace

from coordinator.methods.heads import Heads
from coordinator.rounds.operations import edited
from coordinator.rounds.programme import Programme
from coordinator.store import FleetStore
from coordinator.store.registry import Version
from coordinator.store.tracks import GroupEntry
from coordinator.training.catalogue import Catalogue
from edge_sdk.core.observation import unpack_observations
from edge_sdk.features.encoders.blocks import blocks_spec
from firmware_bridge.core.errors import Refusal

METHOD, GROUP = "heads", "blocks:builtin"
_LEAST_GAIN = 0.05  # A share of the loss. Every meter must fetch a new encoder, and embed its examples again.


def can_retrain(store: FleetStore) -> bool:
    """Whether the group has a model that began with the encoder that ships, and has learnt more than noise."""
    track, version = store.tracks.get(METHOD), store.registry.current(METHOD)
    if not (track and track.rounds and version and GROUP in version.models):
        return False
    return track.groups[GROUP].features.origin == blocks_spec() and (GROUP in track.clear or not track.cost)


def retrain(store: FleetStore, catalogue: Catalogue | None = None) -> Version:
    """Train the encoder, and publish the group's model with it. One that validates worse is held back, and not kept.

    Raises:
        Refusal: There is nothing to train on or to gain, or the fleet was rebuilt meanwhile.
    """
    from coordinator.training.distill.encoder import trained_encoder  # It loads torch.

    settings = store.settings
    programme = Programme(METHOD, store, settings, catalogue or Catalogue(store, settings))
    method = programme.aggregator
    assert isinstance(method, Heads)
    track, ensemble = programme.track, method.ensemble(programme.state, programme.fleet)
    old = track.groups[GROUP]
    if track.public is None or ensemble is None:
        raise Refusal("the fleet has no ensemble on a public set to train its encoder on")
    store.db.set("distilled", store.registry.latest)
    public = unpack_observations(store.blobs.get(track.public))
    head = method.settings.sharpness * method.own_head(programme.state, programme.fleet, GROUP)
    file, before, after = trained_encoder(head, public, ensemble, settings.distill, settings.seed)
    losses = f"its cross-entropy with the ensemble is {after:.2f}, from {before:.2f}"
    if not after < (1 - _LEAST_GAIN) * before:
        raise Refusal(f"the encoder stays as it is, since training gained too little: {losses}")

    def adopt(entry: GroupEntry) -> None:
        programme.keep(replace(edited(programme.track), groups=programme.track.groups | {GROUP: entry}))
        programme.load()

    with store.db.transaction():
        programme.load()
        if programme.track.epoch != track.epoch:
            raise Refusal("the method was rebuilt while its encoder was being trained")
        adopt(replace(old, features=old.features.trained(file), encoder=store.blobs.put(file)))
        version = programme.publish([GROUP], f"with a new encoder: {losses}")
        assert version is not None
        if not version.published:
            adopt(old)
        store.db.set("distilled", version.number)
    return version
