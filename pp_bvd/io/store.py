"""A folder that keeps each finished batch of refits, so that a run can resume."""

import json
import os
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any
from uuid import uuid4

import numpy as np
from filelock import FileLock

from pp_bvd.arrays import Array
from pp_bvd.io.traces import check_version

FORMAT_VERSION = 2
_MANIFEST = "pp_bvd_store.json"


class Store:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path).expanduser()
        self._manifest = self._read_manifest()
        others = self._manifest is None and (self._path.is_file() or any(self._path.glob("[!.]*")))
        # Another job may have begun here just now.
        if others and self._read_manifest() is None:
            raise ValueError(f"{path} holds something else. Give `store` a new or empty folder.")

    def _read_manifest(self) -> dict[str, Any] | None:
        if not (self._path / _MANIFEST).is_file():
            return None
        try:
            manifest = dict(json.loads((self._path / _MANIFEST).read_bytes()))
        except ValueError, TypeError:
            raise ValueError(f"{self._path / _MANIFEST} is damaged. Use a new `store`.") from None
        check_version(manifest.get("format_version"), FORMAT_VERSION, "This store")
        return manifest

    @property
    def seed(self) -> int | None:
        return None if self._manifest is None else int(self._manifest["settings"]["seed"])

    @property
    def fit(self) -> str | None:
        return (self._read_manifest() or {"settings": {}})["settings"].get("fit")

    def within(self, name: str) -> Store:
        return Store(self._path / name)

    def claim(
        self, settings: Mapping[str, object], probe: list[float], graphs: Mapping[str, str]
    ) -> None:
        """Start the store, or make sure that it is this run's.

        ``graphs`` has a digest of the models, under the versions of the libraries that built them.
        ``probe`` has values of their densities, which identify them under other versions.
        """
        ours = {
            "format_version": FORMAT_VERSION,
            "settings": settings,
            "probe": probe,
            "graphs": graphs,
        }
        text = json.dumps(ours, default=str)
        if self._read_manifest() is None:
            # Of several jobs that start here at once, the first to get the lock wins.
            with self._writing(), FileLock(self._path / ".lock"):
                if self._read_manifest() is None:
                    self._write(_MANIFEST, lambda file: file.write(text.encode()))
        theirs, settings = self._read_manifest() or {}, json.loads(text)["settings"]
        differing = [name for name in settings if settings[name] != theirs["settings"].get(name)]
        before = theirs["probe"]
        alike = len(before) == len(probe) and np.allclose(before, probe, 1e-7, 0, equal_nan=True)
        if not alike or any(theirs.get("graphs", {}).get(k, x) != x for k, x in graphs.items()):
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
        except OSError, ValueError, EOFError, zipfile.BadZipFile:
            return None

    def save(self, name: str, arrays: Mapping[str, Any]) -> None:
        with self._writing(" What it holds is intact, so the run will resume."):
            self._write(f"{name}.npz", lambda file: np.savez(file, **arrays))

    @contextmanager
    def _writing(self, comfort: str = "") -> Iterator[None]:
        try:
            self._path.mkdir(parents=True, exist_ok=True)
            yield
        except OSError as error:
            raise OSError(
                f"The store {self._path} cannot be written ({error.strerror}). Make it writable, "
                f"and repeat the call.{comfort}"
            ) from error

    def _write(self, name: str, write: Callable[[IO[bytes]], object]) -> None:
        """A file gets its name only once it is whole."""
        unfinished = self._path / f".{uuid4().hex}"
        try:
            with unfinished.open("wb") as file:
                write(file)
            unfinished.replace(self._path / name)
        finally:
            unfinished.unlink(missing_ok=True)
