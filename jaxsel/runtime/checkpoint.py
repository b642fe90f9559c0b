"""Finished replicates on disk, in an SQLite file: each batch is one atomic transaction.

Format 1 has two tables. `run` holds one JSON description of the analysis. `batches` holds
little-endian int64 `indices` and, with a line for each, float64 `results`.
"""

import json
import os
import sqlite3
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxsel.errors import DataError
from jaxsel.numerics.types import Array

FORMAT = 1
_APPLICATION_ID = int.from_bytes(b"jxsl")


def _agrees(stored: Any, current: Any) -> bool:
    """Fitted numbers may differ by rounding between machines and releases."""
    if isinstance(current, list) and isinstance(stored, list):
        return len(stored) == len(current) and all(map(_agrees, stored, current))
    if isinstance(current, float) and isinstance(stored, float):
        return bool(np.isclose(stored, current, rtol=1e-6, atol=0.0, equal_nan=True))
    return bool(stored == current)


class Checkpoint:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._name = f"checkpoint {os.fspath(path)!r}"
        try:
            self._file = sqlite3.connect(path)
        except sqlite3.Error as error:
            raise DataError(f"{self._name} cannot be opened: {error}.") from error
        try:
            self.run = self._read_run(path)
        except (sqlite3.Error, OSError, ValueError) as error:
            self.close()
            raise DataError(
                f"{self._name} cannot be used, and is left as it is: {error}."
            ) from None

    def _read_run(self, path: str | os.PathLike[str]) -> dict[str, Any] | None:
        owner, version, tables = (
            self._file.execute(query).fetchone()[0]
            for query in (
                "PRAGMA application_id",
                "PRAGMA user_version",
                "SELECT count(*) FROM sqlite_master",
            )
        )
        # SQLite takes some files that are not empty for an empty database.
        if not tables and not os.path.getsize(path):
            return None
        if owner != _APPLICATION_ID:
            raise DataError("it was not written by jaxsel")
        if version > FORMAT:
            raise DataError(f"it has format {version}, which needs a newer jaxsel")
        return json.loads(self._file.execute("SELECT description FROM run").fetchone()[0])

    def begin(self, run: dict[str, Any]) -> None:
        """Record what is being run, or refuse if the file is from another analysis."""
        if self.run is None:
            with self._file:
                self._file.execute("BEGIN")
                self._file.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
                self._file.execute(f"PRAGMA user_version = {FORMAT}")
                self._file.execute("CREATE TABLE run (description TEXT)")
                self._file.execute("CREATE TABLE batches (indices BLOB, results BLOB)")
                self._file.execute("INSERT INTO run VALUES (?)", (json.dumps(run),))
        elif changed := [
            key for key, value in run.items() if not _agrees(self.run.get(key), value)
        ]:
            raise DataError(
                f"{self._name} is from a run with another {' and '.join(changed)}. "
                "Give a new path, or repeat that run's call."
            )

    def stored(self, width: int) -> Iterator[tuple[Array, Array]]:
        for indices, results in self._file.execute("SELECT indices, results FROM batches"):
            yield np.frombuffer(indices, "<i8"), np.frombuffer(results, "<f8").reshape(-1, width)

    def add(self, indices: Array, results: Array) -> None:
        with self._file:
            line = (indices.astype("<i8").tobytes(), results.astype("<f8").tobytes())
            self._file.execute("INSERT INTO batches VALUES (?, ?)", line)

    def close(self) -> None:
        self._file.close()
