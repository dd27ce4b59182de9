"""Stores the estimate of each solved tile, so that an interrupted reconstruction can resume."""

import json
import math
import shutil
import threading
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from bench.commands.reconstruct.tiling import Tile
from bench.discovery.source_hashing.digests import hash_numerical_core
from bench.discovery.source_hashing.import_tracking import (
    ImportedModule,
    find_changed_imports,
    serialize_imports,
)
from bench.planning.plugin_config import PluginConfig
from bench.utils.atomic_write import atomic_write
from bench.utils.hashing import hash_array, hash_json
from bench.utils.log import log

CHECKPOINT_PATTERN = "tile-*.npz"


class CheckpointStore:
    """The checkpoints of one reconstruction. Its methods may be called from several threads.

    A checkpoint's name contains the hash of everything that determines the tile's estimate. Checkpoints of
    other inputs or settings are left in place, so a mistyped flag destroys no work.

    Args:
        directory: An existing directory for the checkpoints.
        method: The method with its parameter values.
        settings: The other JSON values that determine every tile's estimate, by their names in messages.
        reserved_bytes: The disk space that checkpoints must leave free for the output.
    """

    def __init__(
        self, directory: Path, method: PluginConfig, settings: dict[str, Any], reserved_bytes: int
    ) -> None:
        self._directory, self._method, self._reserved_bytes = directory, method, reserved_bytes
        self._settings = settings | {
            "method": {name: value for name, value in method.identity.items() if name != "params"},
            "parameters": method.params,
            "version of bench": hash_numerical_core(),
        }
        paths = sorted(directory.glob(CHECKPOINT_PATTERN), key=lambda path: path.stat().st_mtime)
        self._latest_paths = {path.name.split("-")[1]: path for path in paths}
        self._warn_once = cache(log.warning)
        self._lock = threading.Lock()

    def load_estimate(self, tile: Tile) -> torch.Tensor | None:
        """Returns the stored estimate (T, C, H, W) of `tile`, or None if it has no valid checkpoint."""
        if not (latest_path := self._latest_paths.get(str(tile.index))):
            return None
        key, path = self._make_key_and_path(tile)
        try:
            with (path if path.exists() else latest_path).open("rb") as stream, np.load(stream) as arrays:
                stored_key, imports = json.loads(arrays["metadata"].item())
                estimate = torch.from_numpy(arrays["estimate"])
        except Exception:  # a damaged ZIP file raises many types, including BadZipFile for a wrong checksum
            log.warning("The checkpoint of tile %d is damaged, so the tile is solved again.", tile.index + 1)
            return None
        changes = [name for name in key if hash_json(key[name]) != hash_json(stored_key.get(name))]
        if changes := changes or find_changed_imports(imports, self._method.source_directory):
            self._warn_once(f"Checkpoints are not reused because of changes in: {', '.join(changes)}.")
            return None
        return estimate

    def save_estimate(self, tile: Tile, estimate: torch.Tensor, imports: Sequence[ImportedModule]) -> None:
        """Stores `estimate`, with the hashes of the modules that the method imported at run time."""
        with self._lock:
            if names := ", ".join(self._method.find_modified_parameters()):
                self._warn_once(f"No further checkpoints are saved: the content of {names} has changed.")
                return
            if shutil.disk_usage(self._directory).free < self._reserved_bytes + estimate.nbytes:
                self._warn_once(
                    "No further checkpoints are saved, to leave "
                    f"{math.ceil(self._reserved_bytes / 1e6):,} MB of disk space for the output."
                )
                return
            key, path = self._make_key_and_path(tile)
            metadata = json.dumps([key, serialize_imports(imports, self._method.source_directory)])
            with atomic_write(path) as stream:
                np.savez(stream, metadata=metadata, estimate=estimate.numpy())

    def _make_key_and_path(self, tile: Tile) -> tuple[dict[str, Any], Path]:
        key = self._settings | {
            "measurements": hash_array(tile.y),
            "mask": hash_array(tile.operator.mask),
            "tile size": tile.operator.shape,
        }
        return key, self._directory / f"tile-{tile.index}-{hash_json(key)}.npz"
