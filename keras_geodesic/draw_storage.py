"""Where `PosteriorDraws` keeps its draws: in memory, or in a directory."""

import dataclasses
import itertools
import json
import os
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import numpy as np
import psutil
import tensorflow as tf

FORMAT_VERSION = 1
"""Of `run.json`. A directory from 0.2.0 or earlier has the same draw files, and no `run.json`."""

_RESERVED_MEMORY = 2**28


@dataclasses.dataclass(frozen=True)
class RunRecord:
    """The run that the draws belong to."""

    seed: int
    posterior: dict[str, Any]  # from `describe_posterior`, or empty if it was not recorded
    is_finished: bool  # whether its last `fit` returned


class MemoryStorage:
    def __init__(self) -> None:
        self.steps: list[int] = []
        self._draws: dict[int, list[np.ndarray]] = {}
        self._record: RunRecord | None = None

    def read_record(self) -> RunRecord | None:
        return self._record

    def write_record(self, record: RunRecord) -> None:
        self._record = record

    def read_draw(self, step: int) -> list[np.ndarray]:
        return self._draws[step]

    def write_draw(self, step: int, weights: list[np.ndarray], seed: int) -> None:
        require_memory(sum(w.nbytes for w in weights), len(self.steps), "Give a `folder`")
        self._draws[step] = [w.copy() for w in weights]
        self.steps.append(step)


class DirectoryStorage:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        numbers = (file.stem.removeprefix("draw-") for file in directory.glob("draw-*.npz"))
        self.steps = sorted(int(number) for number in numbers if number.isdecimal())
        self._record_file = directory / "run.json"

    def read_record(self) -> RunRecord | None:
        if not self._record_file.exists():
            if not self.steps:
                return None
            return RunRecord(int(self._read_arrays(self.steps[-1])["seed"]), {}, is_finished=True)
        try:
            fields = json.loads(self._record_file.read_text())
            if (version := fields.pop("format_version")) > FORMAT_VERSION:
                raise ValueError(f"format_version={version} needs a later keras_geodesic")
            return RunRecord(**fields)
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"Cannot read {self._record_file}: {error}") from error

    def write_record(self, record: RunRecord) -> None:
        self.directory.mkdir(parents=True, exist_ok=True)
        text = json.dumps({"format_version": FORMAT_VERSION, **dataclasses.asdict(record)})
        _write_atomically(self._record_file, lambda file: file.write(text.encode()))

    def read_draw(self, step: int) -> list[np.ndarray]:
        arrays = self._read_arrays(step)
        weights = [arrays[f"arr_{i}"] for i in range(len(arrays) - 1)]
        # The .npy format has no bfloat16, so NumPy writes it as two untyped bytes.
        return [w.view(tf.bfloat16.as_numpy_dtype) if w.dtype == "V2" else w for w in weights]

    def write_draw(self, step: int, weights: list[np.ndarray], seed: int) -> None:
        if (record := self.read_record()) and record.seed != seed:
            raise ValueError(
                f"Another run, with seed={record.seed}, now writes to {self.directory}. Give "
                "each chain its own `folder`."
            )
        _write_atomically(self._get_file(step), lambda file: np.savez(file, *weights, seed=seed))
        self.steps.append(step)

    def archive_draws(self) -> Path:
        """Moves the draws to a new subdirectory, which `PosteriorDraws` can also read."""
        candidates = (self.directory / f"interrupted-{i}" for i in itertools.count(1))
        archive = next(path for path in candidates if not path.exists())
        archive.mkdir()
        (archive / self._record_file.name).write_bytes(self._record_file.read_bytes())
        while self.steps:
            file = self._get_file(self.steps.pop())
            file.replace(archive / file.name)
        return archive

    def _get_file(self, step: int) -> Path:
        return self.directory / f"draw-{step:012d}.npz"

    def _read_arrays(self, step: int) -> dict[str, np.ndarray]:
        file = self._get_file(step)
        try:
            with file.open("rb") as stream, np.load(stream, allow_pickle=False) as saved:
                return dict(saved)
        except (zipfile.BadZipFile, EOFError, ValueError) as error:
            raise ValueError(
                f"{file} is truncated or corrupt. Delete it, and open the directory with a new "
                "`PosteriorDraws` to use the other draws."
            ) from error


def require_memory(byte_count: int, draw_count: int, advice: str) -> None:
    if byte_count + _RESERVED_MEMORY > psutil.virtual_memory().available:
        raise MemoryError(
            f"There is not enough memory for {byte_count / 1e9:.3g} GB more of draws. The "
            f"{draw_count} so far are kept. {advice}, or raise `thin`."
        )


def _write_atomically(path: Path, write: Callable[[IO[bytes]], Any]) -> None:
    partial = path.with_suffix(".partial")
    with partial.open("wb") as file:
        write(file)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)
