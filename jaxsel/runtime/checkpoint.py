"""Finished replicates on disk, in an SQLite file: each batch is one atomic transaction.

`PRAGMA application_id` is the bytes `jxsl`, and `PRAGMA user_version` the format, 2. A newer one is
refused. `run.description` is one JSON object that describes the analysis. The table `batches` has:

- `job`: empty in a bootstrap or a study. A calibration has a job for each value of the contrast,
  named by that value on the working scale, to ten digits.
- `columns`: a JSON list of names. A calibration has `statistic`. A study has `estimate`, then each
  method's `flagged`, `lower`, `upper`, `covers` and `holds_null`, as in `wald lower`. A bootstrap
  has `contrast 0` and so on; `error 0` and so on, if studentised; then `parameter` and each one's
  name, if kept. A run that lacks a new parameter's column refits its replicates to fill it.
- `indices`: replicate numbers, as little-endian int64.
- `results`: little-endian float64, with a line for each index. A ratio of positive means is stored
  as its logarithm, and a failed refit as NaN.
- `checksum`: SHA-256, in hexadecimal, of the description and the four fields above, each preceded
  by its length in bytes as a little-endian int64.

Format 1 has no digests, and its batches have only `indices` and `results`. It is recognised by its
options, its fit and 12 refitted replicates, and is rewritten as format 2 by the first transaction
that adds to it. Its resampled runs go on with `covariates="fixed"`. A run whose description has no
`samplers` goes on with JAX's own gamma and Poisson draws.
"""

import json
import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from jaxsel.errors import DataError
from jaxsel.numerics.fingerprint import digest

Description: TypeAlias = dict[str, Any]

FORMAT = 2
_APPLICATION_ID = int.from_bytes(b"jxsl")
# A write takes milliseconds, so a lock that is held for longer is not another run's.
_LOCK_SECONDS = 10.0
_NO_ROOM = "Free some space on its disk, or move it to another, and repeat the call."
_ADVICE = {
    sqlite3.SQLITE_BUSY: "Close the program that holds its lock, and repeat the call.",
    sqlite3.SQLITE_FULL: _NO_ROOM,
    sqlite3.SQLITE_IOERR: _NO_ROOM,
    sqlite3.SQLITE_READONLY: "Both the file and its folder must be writable.",
    sqlite3.SQLITE_CANTOPEN: "It must be a file, in a folder that exists and is writable.",
}
_UNUSABLE = "cannot be used, and is left as it is"


class Batch(NamedTuple):
    """`results` has a row for each of `indices`, and a column for each of `columns`."""

    indices: np.ndarray
    columns: Sequence[str]
    results: np.ndarray


class Checkpoint:
    """One analysis, which may run several jobs. Each job has a name in the file.

    Attributes:
        description: Of the analysis that the file holds, in the terms of its `format`. None
            while the file is empty.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not isinstance(path, str | os.PathLike):
            raise DataError(f"checkpoint must be the path of a file, not {path!r:.60}.")
        self.name = f"checkpoint {os.fspath(path)!r}"
        self.description: Description | None = None
        self.format, self._text, self._path = FORMAT, "", os.path.abspath(os.path.expanduser(path))
        with self._explained("cannot be opened"):
            self._file = sqlite3.connect(self._path, timeout=_LOCK_SECONDS, isolation_level=None)
        try:
            with self._reading():
                self._read_description()
        except DataError:
            self.close()
            raise

    @contextmanager
    def _explained(self, failure: str) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, ValueError) as error:
            # The low byte is the primary result code.
            advice = _ADVICE.get(getattr(error, "sqlite_errorcode", 0) & 0xFF, "Give a new path.")
            raise DataError(f"{self.name} {failure}: {error}. {advice}") from error

    @contextmanager
    def _reading(self) -> Iterator[None]:
        with self._explained(_UNUSABLE), self._file:
            self._file.execute("BEGIN")
            yield

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with self._explained("cannot be written, but keeps all that it held"), self._file:
            self._file.execute("BEGIN IMMEDIATE")
            yield

    def _value(self, query: str) -> Any:
        return (self._file.execute(query).fetchone() or [None])[0]

    def _read_description(self) -> None:
        tables, size = (
            self._value("SELECT count(*) FROM sqlite_master"),
            os.path.getsize(self._path),
        )
        # SQLite takes some files that are not empty for an empty database.
        if not tables and not size:
            return
        if self._value("PRAGMA application_id") != _APPLICATION_ID:
            raise ValueError("it was not written by jaxsel")
        if (version := self._value("PRAGMA user_version")) > FORMAT:
            raise ValueError(f"it has format {version}, which needs a newer jaxsel")
        # SQLite would read zeros in place of the end of the last page.
        if size < self._value("PRAGMA page_count") * self._value("PRAGMA page_size"):
            raise ValueError("it has been cut short, perhaps by a copy that did not finish")
        text = self._value("SELECT description FROM run")
        if not isinstance(text, str) or not isinstance(description := json.loads(text), dict):
            raise ValueError("its description is damaged")
        self.format, self._text, self.description = version, text, description

    def _create(self, description: Description) -> None:
        for statement in (
            f"PRAGMA application_id = {_APPLICATION_ID}",
            f"PRAGMA user_version = {FORMAT}",
            "CREATE TABLE run (description TEXT)",
            "CREATE TABLE batches "
            "(job TEXT, columns TEXT, indices BLOB, results BLOB, checksum TEXT)",
        ):
            self._file.execute(statement)
        self.format, self._text, self.description = FORMAT, json.dumps(description), description
        self._file.execute("INSERT INTO run VALUES (?)", (self._text,))

    def _insert(self, job: str, batch: Batch) -> None:
        indices, results = batch.indices.astype("<i8"), batch.results.astype("<f8")
        line = job, json.dumps(batch.columns), indices.tobytes(), results.tobytes()
        checksum = digest(self._text, *line)
        self._file.execute("INSERT INTO batches VALUES (?, ?, ?, ?, ?)", (*line, checksum))

    def begin(self, description: Description) -> None:
        """Record the analysis in an empty file, unless another run has got there first."""
        with self._writing():
            self._read_description()
            if self.description is None:
                self._create(description)

    def migrate(self, description: Description, job: str, batches: Sequence[Batch]) -> None:
        """Rewrite a file of format 1, unless another run has got there first."""
        with self._writing():
            self._read_description()
            if self.format < FORMAT:
                self._file.execute("DROP TABLE run")
                self._file.execute("DROP TABLE batches")
                self._create(description)
                for batch in batches:
                    self._insert(job, batch)

    def add(self, job: str, batch: Batch) -> None:
        with self._writing():
            self._insert(job, batch)

    def stored(self, job: str, format_1_columns: Sequence[str] = ()) -> list[Batch]:
        """The batches of a job that are intact. Format 1 has one job, and names no columns."""
        with self._reading():
            if self._value("PRAGMA user_version") < FORMAT:
                lines = self._file.execute("SELECT indices, results FROM batches")
                batches = [_unchecked_batch(format_1_columns, *line) for line in lines]
                return [batch for batch in batches if batch is not None]
            text = self._value("SELECT description FROM run")
            return [
                _batch(json.loads(line[1]), *line[2:])
                for *line, checksum in self._file.execute(
                    "SELECT * FROM batches WHERE job = ?", (job,)
                )
                if all(isinstance(part, str | bytes) for part in line)
                and checksum == digest(text, *line)
            ]

    def close(self) -> None:
        self._file.close()


def _batch(columns: Sequence[str], indices: bytes, results: bytes) -> Batch:
    rows = np.frombuffer(results, "<f8").reshape(-1, len(columns))
    return Batch(np.frombuffer(indices, "<i8"), columns, rows)


def _unchecked_batch(columns: Sequence[str], indices: Any, results: Any) -> Batch | None:
    """A batch without a checksum, less whatever looks like the zeros of a lost write."""
    if not isinstance(indices, bytes) or not isinstance(results, bytes):
        return None
    if not indices or len(results) != len(indices) * len(columns):
        return None
    batch = _batch(columns, indices, results)
    if (np.diff(batch.indices, prepend=-1) <= 0).any():
        return None
    # Zeros may begin or end in the middle of a row, so its neighbours go too.
    is_zero = np.pad(batch.results[:, 0] == 0, 1)
    kept = ~(is_zero[:-2] | is_zero[1:-1] | is_zero[2:])
    return Batch(batch.indices[kept], columns, batch.results[kept])
