"""The benchmarks' measure of a run."""

import arviz
import numpy as np


def effective_size(draws):
    """ArviZ's smallest bulk effective sample size, over coordinates and their centred squares."""
    columns = np.concatenate([draws, (draws - draws.mean((0, 1))) ** 2], -1)
    return float(min(arviz.ess(column) for column in np.moveaxis(columns, -1, 0)))
