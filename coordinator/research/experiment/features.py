"""A corpus under each group's feature map.

An image is embedded once, for all seeds, folds and rows, and kept in the cache. Quantities are cheap, and a table's own
columns are scaled by the training rows, so they are mapped again for each trial.
"""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from coordinator.config.encoders import EncoderSettings
from coordinator.research.experiment.cache import Cache, cache_key, code_digest
from coordinator.research.experiment.plugin_code import plugin_digest
from coordinator.research.experiment.study import Runner
from coordinator.training.encoders import provision
from edge_sdk.core.arrays import Array, pack_arrays, unpack_arrays
from edge_sdk.core.model import BlobRef
from edge_sdk.core.observation import Observation, pack_observations
from edge_sdk.core.profile import SIGNATURE_PLUGINS, FeatureSpec, Profile
from edge_sdk.features.encoders import feature_map
from edge_sdk.features.encoders.plugin import CHECKSUMS, ENCODER_PLUGINS
from edge_sdk.features.encoders.quantities import has_standard_columns
from firmware_bridge.core.errors import DataError

_BATCH = 64  # A few seconds' work for the largest network: what an interruption can lose.


class Features:
    """Image maps are fixed without seeing the data set, so one serves every split and leaks none."""

    def __init__(
        self, observations: Sequence[Observation], profiles: Iterable[Profile], settings: EncoderSettings
    ) -> None:
        self._observations, self._settings = observations, settings
        pairs = dict.fromkeys((p.signature, p.encoder) for p in profiles if p.signature != "harmonics")
        signatures = {signature for signature, _ in pairs}
        if signatures - {"blocks"} and not all(observation.has_waveform for observation in observations):
            raise DataError("a feature table has no waveforms to draw images from; use --signature harmonics")
        if signatures and not all(map(has_standard_columns, observations)):
            raise DataError("blocks needs a feature table's standard columns; use --signature harmonics for others")
        made = {pair: provision(*pair, [], settings) for pair in pairs}
        self._specs = {pair: spec for pair, (spec, _) in made.items()}
        self._waiting = {spec.key: (spec, encoder) for spec, encoder in made.values()}
        self._embedded: dict[str, Array] = {}

    @property
    def digest(self) -> str:
        """Changes with the weights of any encoder, and with the code of any plug-in."""
        return cache_key(sorted((spec.key, _plugins(spec)) for spec in self._specs.values()))

    def embed_images(self, runner: Runner) -> None:
        """Embed every image under every map, on all cores."""
        for key in list(self._waiting):  # Each file is then let go: the workers need the embeddings alone.
            self._embedded[key] = self._embed(*self._waiting.pop(key), runner)

    def of(self, profile: Profile, training: Array, seed: int) -> tuple[FeatureSpec, Array]:
        """Return a group's map, fitted on the `training` rows alone, and every row under it."""
        if (profile.signature, profile.encoder) in self._specs:
            spec = self._specs[profile.signature, profile.encoder]
            return spec, self._embedded[spec.key]
        sample = [self._observations[row] for row in training]
        spec, encoder = provision(profile.signature, profile.encoder, sample, self._settings, seed)
        mapping = feature_map(spec, encoder)
        if not all(map(mapping.accepts, self._observations)):
            raise DataError("the test data lacks columns that the training data has; give both the same ones")
        return spec, mapping(self._observations)

    def encoder_file(self, profile: Profile) -> bytes | None:
        """Return the ONNX file of a group's map, if it has one. It is made again, as `embed_images` lets it go."""
        pair = (profile.signature, profile.encoder)
        return provision(*pair, [], self._settings)[1] if pair in self._specs else None

    def _embed(self, spec: FeatureSpec, encoder: bytes | None, runner: Runner) -> Array:
        mapping = feature_map(spec, encoder)
        cache = Cache(runner.cache)
        code = code_digest("edge_sdk.features.encoders", "edge_sdk.features.signatures")

        def embed(start: int) -> Array:
            batch = self._observations[start : start + _BATCH]
            if encoder is None:  # Drawing an image again is quicker than keeping it.
                return mapping(batch)
            key = cache_key(code, spec.key, _plugins(spec), BlobRef.of(pack_observations(batch)).digest.hex())
            if (kept := cache.get(key)) is None:
                cache.put(key, kept := pack_arrays({"x": mapping(batch)}))
            return unpack_arrays(kept)["x"]

        x = np.empty((len(self._observations), *mapping.shape), np.float32)
        label, starts = f"{spec.signature} images, {spec.encoder}", range(0, len(x), _BATCH)
        runner.progress(label, 0, len(x))
        with ThreadPoolExecutor(runner.jobs) as threads:  # onnxruntime releases the interpreter's lock.
            for start, rows in zip(starts, threads.map(embed, starts), strict=True):
                x[start : start + len(rows)] = rows
                runner.progress(label, start + len(rows), len(x))
        return x


def _plugins(spec: FeatureSpec) -> list[str]:
    named = {"signature": (SIGNATURE_PLUGINS, spec.signature), "encoder": (ENCODER_PLUGINS, spec.encoder)}
    return [plugin_digest(*named[kind]) for kind in spec.parameters.get(CHECKSUMS, ())]
