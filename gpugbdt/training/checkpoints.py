"""Saves a fit as it goes, as a model file that also says how to go on."""

import hashlib
import json
import math
import os
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gpugbdt_kernels.binning.bin_checksum import BinChecksumArgs, compute_bin_checksum
from gpugbdt_kernels.runtime.host_math import hash_indices

from ..collective.reductions import ROW_GRAIN
from ..data.dataset import BinnedDataset
from ..devices import Device, to_host
from ..model.ensemble import CheckpointState, FitResult
from ..serialization import model_file
from .boosting_loop import LoopResult

ROW_KEY = 2


class CheckpointError(ValueError):
    """The file at ``checkpoint`` is not one that this fit can go on from. It has been left as it is."""


def _row_sums(device: Device, data: BinnedDataset) -> np.ndarray:
    targets, binned = data.targets, data.binned.data
    hashes = device.upload(hash_indices(ROW_KEY, targets.row_shard.numbers()) | 1)
    args = BinChecksumArgs(data=binned, hashes=hashes, sums=device.zeros(binned.n_dense, np.int64))
    device.run(compute_bin_checksum, args, binned.n_rows, ROW_GRAIN, binned.n_dense)
    sums = [int(binned.entries.sum()) if binned.n_panels else 0, *to_host(args.sums)]
    for array in (targets.values, targets.weights, targets.offsets, targets.queries):
        for series in () if array is None else device.xp.atleast_2d(device.upload(array)):
            bits = series.view(np.int64) if series.dtype.kind == "f" else series.astype(np.int64)
            sums.append(int(((bits ^ (bits >> 32)) * hashes).sum()))
    return device.group.total(np.array(sums, np.int64))


def _fingerprint(device: Device, sets: list[BinnedDataset], earlier: FitResult | None) -> str:
    """Of all that a fit reads, apart from its parameters."""
    schema, classes = sets[0].schema, sets[0].targets.classes
    columns = [schema.names, [[each.kind, each.levels] for each in schema.inputs]]
    labels = None if classes is None else list(map(str, classes))
    cuts = sets[0].binned.bins.cuts  # whose padding depends on the table's container
    digest = hashlib.sha256(json.dumps([columns, labels]).encode() + cuts[cuts < np.inf].tobytes())
    digest.update(earlier.model.trees.nodes.tobytes() if earlier else b"")
    for data in sets:
        digest.update(_row_sums(device, data).tobytes())
    return digest.hexdigest()


class Checkpoint:
    """Of workers that train together, the first reads and writes the file."""

    def __init__(self, device: Device, estimator: Any) -> None:
        self._device, self._path, self._seconds = device, estimator.checkpoint, estimator.checkpoint_seconds
        self._name, self._parameters = model_file.describe(estimator)
        self._writes, self._due = device.group.rank == 0, -math.inf  # the first round shows up a bad path
        exists = self._writes and os.path.exists(self._path)
        content = device.group.gather(Path(self._path).read_bytes() if exists else None)[0]
        self.saved = None if content is None else self._unfinished(content)

    def _refusal(self, reason: str) -> CheckpointError:
        return CheckpointError(
            f"Cannot resume from {os.fspath(self._path)}, because {reason}. Delete it, or name another file."
        )

    def _unfinished(self, content: bytes) -> FitResult | None:
        try:
            name, parameters, fit = model_file.decode(content)
        except model_file.ModelFileError as error:
            raise self._refusal(str(error)) from None
        if not fit.is_checkpoint:
            raise self._refusal("it is a saved model and not a checkpoint")
        if fit.progress is None:
            return None
        if name != self._name:
            raise self._refusal(f"it is from a {name}")
        saved = model_file.plain_parameters(parameters)
        for key, value in model_file.plain_parameters(self._parameters).items():
            if saved.get(key) != value:
                raise self._refusal(f"it is from a fit with {key}={parameters.get(key)!r}")
        return fit

    def start(
        self, sets: list[BinnedDataset], link: str, earlier: FitResult | None, n_rounds: int
    ) -> FitResult | None:
        """The fit to go on from: the saved one if there is one, and otherwise ``earlier``."""
        self._digest, self._n_rounds = _fingerprint(self._device, sets, earlier), n_rounds
        if not (self.saved and self.saved.progress):
            return earlier
        # The digest does not vouch for the saved trees, which will be walked over these rows.
        model, training = self.saved.model, sets[0]
        fits = (model.link, model.n_outputs) == (link, training.targets.n_outputs)
        fits &= np.array_equal(model.schema.level_counts, training.schema.level_counts)
        if not fits or self.saved.progress.data != self._digest:
            raise self._refusal("it is from a fit on other data")
        return self.saved

    @property
    def is_due(self) -> bool:
        return self._writes and time.monotonic() >= self._due

    def save(self, fit: FitResult, run: LoopResult | None = None) -> None:
        """Without a run, the fit has ended."""
        if self._writes:
            progress = (
                CheckpointState(self._digest, self._n_rounds, run.n_rounds, run.best_score) if run else None
            )
            fit = replace(fit, is_checkpoint=True, progress=progress)
            model_file.write(self._path, model_file.encode(self._name, self._parameters, fit))
            self._due = time.monotonic() + self._seconds
