"""The AdaGeo paper's Gaussian process, on I-Cheng Yeh's concrete strength data (UCI, 1998)."""

import csv
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tensorflow as tf

from keras_geodesic.geometry import Tensor, gp

PARAMETERS = 9


def load(path: str | Path) -> tuple[np.ndarray, np.ndarray]:
    """The eight inputs and the strength, each standardised.

    Args:
        path: `concrete.csv` or its directory. It has nine columns under one header row,
            and one name holds the word "strength".
    """
    file = Path(path) / "concrete.csv" if Path(path).is_dir() else Path(path)
    try:
        table, is_target = _read_table(file)
    except (ValueError, csv.Error) as error:
        raise ValueError(
            f"{file} must be UTF-8, with nine columns of numbers under one header row that "
            f'names one of them "strength". Instead: {error}'
        ) from error
    table = (table - table.mean(0)) / np.where(np.ptp(table, axis=0), table.std(0), 1)
    return table[:, ~is_target], table[:, is_target][:, 0]


def _read_table(file: Path) -> tuple[np.ndarray, np.ndarray]:
    """The numbers, without empty rows and columns, and a mask of the strength's column."""
    import pandas as pd

    cells = pd.read_csv(
        file,
        sep=None,
        engine="python",
        encoding="utf-8-sig",
        names=range(64),  # pads each row, so that rows may end in any number of separators
        dtype=str,
        keep_default_na=False,
        skip_blank_lines=False,
    )
    cells = cells.fillna("").map(str.strip)
    cells = cells.loc[(cells != "").any(axis=1), (cells != "").any(axis=0)]
    if len(cells) < 3:
        raise ValueError("it has fewer than two rows of numbers")
    names, body = list(cells.iloc[0]), cells.iloc[1:]
    is_target = np.array(["strength" in name.lower() for name in names])
    if len(names) != 9 or is_target.sum() != 1:
        raise ValueError(f"the header is {names}")
    table = body.apply(pd.to_numeric, errors="coerce").to_numpy("float64")
    if not np.isfinite(table).all():
        row, column = np.argwhere(~np.isfinite(table))[0]
        raise ValueError(
            f"row {body.index[row] + 1}, column {body.columns[column] + 1} "
            f"({names[column]!r}) is {body.iat[row, column]!r}, not a finite number"
        )
    return table, is_target


def loss(inputs: np.ndarray, targets: np.ndarray) -> Callable[[Tensor], Tensor]:
    """The negative log marginal likelihood per row, as a function of nine float64 logarithms.

    They are the amplitude and length scale of the RBF, Matérn 5/2 and Matérn 3/2 kernels,
    the amplitudes of the linear and bias kernels, and the noise's deviation.
    """
    kernels, points = gp.tfp().math.psd_kernels, tf.constant(inputs)

    def function(logarithms: Tensor) -> Tensor:
        p = tf.unstack(tf.exp(logarithms))
        kernel = (
            kernels.ExponentiatedQuadratic(p[0], p[1])
            + kernels.MaternFiveHalves(p[2], p[3])
            + kernels.MaternThreeHalves(p[4], p[5])
            + kernels.Linear(slope_amplitude=p[6], bias_amplitude=p[7])
        )
        return -gp.log_likelihood(kernel, points, p[8] ** 2, targets[:, None]) / len(targets)

    return function
