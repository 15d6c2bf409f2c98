"""Fetching the models and files that the coordinator names, and installing those that work.

Everything is a blob, named by its digest in a signed message, and fetched in chunks (`edge_sdk.protocol.transfer`). A
model's header lists further blobs, such as its encoder. A meter has two *slots*: its group's model, and the distilled
student. A model that does not run here is refused, and the last good one stays.
"""

import logging
from collections.abc import Callable, Iterable

from edge_sdk.core.model import BlobRef, Model
from edge_sdk.fleet.examples import ExampleSource
from edge_sdk.io.store.meter import MeterStore
from edge_sdk.methods.classifier import Classifier
from edge_sdk.protocol.errors import Rejected
from edge_sdk.protocol.messages import MAX_BLOB_BYTES, Chunk, Release, Want
from edge_sdk.protocol.transfer import Download
from firmware_bridge.core.errors import DataError, StoreError

SLOTS = ("model", "student")
Judge = Callable[[Classifier, Classifier], str]
"""Given a new model and the one in use, says why the new one is worse, or nothing."""
_log = logging.getLogger(__name__)


class Library:
    """One download at a time, resumed from whatever the store holds."""

    def __init__(self, store: MeterStore, source: ExampleSource) -> None:
        self._store, self._source = store, source
        self._download: Download | None = None
        self._files: dict[BlobRef, tuple[BlobRef, ...]] = {}
        self.refused: dict[str, tuple[BlobRef, str]] = {}
        """By slot: the newest model that would not run, and why."""

    def parts(self, model: BlobRef) -> list[BlobRef]:
        """Return a model's blob and, once that is here, the files that it lists."""
        if model not in self._files and model in self._store.blobs:
            try:
                self._files[model] = tuple(Model.unpack(self._store.blobs.get(model)).header.files.values())
            except DataError:
                self._files[model] = ()  # Whoever opens the model reports what is wrong with it.
            except StoreError:
                self._store.blobs.discard(model.digest)
        return [model, *self._files.get(model, ())]

    def has(self, refs: Iterable[BlobRef]) -> bool:
        """Whether all of these are here."""
        return all(ref in self._store.blobs for ref in refs)

    def fetch_first_missing(self, refs: Iterable[BlobRef]) -> None:
        """Turn to the first of these that is not here, if any."""
        blobs = self._store.blobs
        ref = next((ref for ref in refs if 0 < ref.size <= MAX_BLOB_BYTES and ref not in blobs), None)
        if ref is None:
            self._download = None
        elif self._download is None or self._download.ref != ref:
            if blobs.held(ref) >= ref.size:
                blobs.discard(ref.digest)  # The meter stopped between the last chunk and the check.
            self._download = Download(ref, blobs.held(ref))

    @property
    def fetching(self) -> bool:
        """Whether a download is under way."""
        return self._download is not None

    def want(self, now: float) -> Want | None:
        """Return the request for a chunk, if one is due."""
        return self._download.want(now) if self._download else None

    def hurry(self) -> None:
        """Ask again at once for a chunk that is long overdue."""
        if self._download is not None:
            self._download.hurry()

    def take(self, chunk: Chunk, now: float) -> bool:
        """Keep a chunk, and return whether it completed its blob."""
        download = self._download
        if download is None or not download.accept(chunk, now):
            return False
        self._download = None  # If the write fails, the download restarts from what the store holds.
        self._store.blobs.append(download.ref, chunk.start, chunk.data)
        if not download.complete:
            self._download = download
        elif not self._store.blobs.finish(download.ref):
            self._download = Download(download.ref)
            raise Rejected("corrupt", "a download that does not match its signed digest")
        return download.complete

    def open(self, ref: BlobRef) -> Classifier:
        """Return a model whose parts are all here."""
        return Classifier(Model.unpack(self._store.blobs.get(ref)), self._store.blobs.get)

    def install(self, slot: str, release: Release, judge: Judge | None = None) -> None:
        """Put a published model to use if all of it is here, it runs, and `judge` finds it no worse than the last."""
        if self._store.installed(slot) == (release.version, release.ref):
            return
        if self.has_refused(slot, release) or not self.has(self.parts(release.ref)):
            return
        try:
            classifier = self.open(release.ref)
            # A student that only stands by is run when first needed, which spares most meters onnxruntime.
            if slot == SLOTS[0] or not self._store.installed(SLOTS[0]):
                self._source.try_out(classifier)
            last = self._store.installed(slot)
            if judge and last and (objection := judge(classifier, self.open(last[1]))):
                raise DataError(objection)
        except Exception as error:  # Whatever a bad model raises, the meter must go on with its last one.
            self.refused[slot] = (release.ref, f"{slot} version {release.version} was refused: {error}")
            _log.warning("%s", self.refused[slot][1])
            return
        self.refused.pop(slot, None)
        self._store.install(slot, release.version, release.ref)
        _log.debug("now using the fleet's %s, version %d", slot, release.version)

    def has_refused(self, slot: str, release: Release) -> bool:
        """Whether this model has been tried, and will not be again."""
        return slot in self.refused and self.refused[slot][0] == release.ref

    def keep_only(self, refs: Iterable[BlobRef]) -> None:
        """Forget everything but these and the models in use."""
        installed = filter(None, map(self._store.installed, SLOTS))
        kept = {*refs, *(part for _, model in installed for part in self.parts(model))}
        self._store.blobs.keep_only(kept)
        self._files = {model: files for model, files in self._files.items() if model in kept}
