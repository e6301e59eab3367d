"""A folder that keeps each finished batch of refits, so that a run can resume."""

import json
import os
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any
from uuid import uuid4

import numpy as np

from pp_bvd.arrays import Array
from pp_bvd.io.traces import check_version

FORMAT_VERSION = 1
_MANIFEST = "pp_bvd_store.json"


class Store:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path).expanduser()
        self._manifest: dict[str, Any] | None = None
        if (self._path / _MANIFEST).is_file():
            try:
                self._manifest = dict(json.loads((self._path / _MANIFEST).read_bytes()))
            except (ValueError, TypeError):
                raise ValueError(
                    f"{self._path / _MANIFEST} is damaged. Use a new `store`."
                ) from None
            check_version(self._manifest.get("format_version"), FORMAT_VERSION, "This store")
        elif self._path.is_file() or any(self._path.glob("[!.]*")):
            raise ValueError(f"{path} holds something else. Give `store` a new or empty folder.")

    @property
    def seed(self) -> int | None:
        return None if self._manifest is None else int(self._manifest["settings"]["seed"])

    def claim(self, settings: Mapping[str, Any], probe: list[float]) -> None:
        """Start the store, or make sure that it is this run's. ``probe`` identifies the models."""
        settings = json.loads(json.dumps(settings, default=str))
        if self._manifest is None:
            self._manifest = {
                "format_version": FORMAT_VERSION,
                "settings": settings,
                "probe": probe,
            }
            self._write(_MANIFEST, lambda file: file.write(json.dumps(self._manifest).encode()))
            return
        old, before = self._manifest["settings"], self._manifest["probe"]
        differing = [name for name in settings if settings[name] != old.get(name)]
        if len(before) != len(probe) or not np.allclose(before, probe, 1e-11, 0, equal_nan=True):
            differing.append("model or data")
        if differing:
            raise ValueError(
                f"The store {self._path} belongs to another run: its {differing[0]} differs. It "
                "was left as it is. To resume that run, repeat its call with its integer seed or "
                "none. Otherwise use a new `store`."
            )

    def load(self, name: str) -> dict[str, Array] | None:
        """None if the batch is still to do, or its file is damaged."""
        try:
            with np.load(self._path / f"{name}.npz", allow_pickle=False) as arrays:
                return dict(arrays)
        except (OSError, ValueError, EOFError, zipfile.BadZipFile):
            return None

    def save(self, name: str, arrays: Mapping[str, Any]) -> None:
        self._write(f"{name}.npz", lambda file: np.savez(file, **arrays))

    def _write(self, name: str, write: Callable[[IO[bytes]], Any]) -> None:
        """A file gets its name only once it is whole."""
        unfinished = self._path / f".{uuid4().hex}"
        try:
            self._path.mkdir(parents=True, exist_ok=True)
            with unfinished.open("wb") as file:
                write(file)
            os.replace(unfinished, self._path / name)
        except OSError as error:
            kept = "" if name == _MANIFEST else " What it holds is intact, so the run will resume."
            raise OSError(
                f"The store {self._path} cannot be written ({error.strerror}). Make it writable, "
                f"and repeat the call.{kept}"
            ) from error
