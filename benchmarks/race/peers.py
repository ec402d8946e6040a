"""Runs the second-order peers, which are not Keras optimizers, through `peer_fit.py`."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.environments import run_apart
from benchmarks.race.entrants import warmup_steps

HERE = Path(__file__).parent


class Peer(NamedTuple):
    first_rate: float
    steps: int
    batch_size: int


# Each budget takes about as long as Muon's.
PEERS = {"K-FAC": Peer(16.0, 300, 1000), "SOAP": Peer(0.008, 1000, 250)}


def train(folder, task, data, peer, rate, steps, seed):
    """As `training.train`, from the same weights, with each step's seconds as well."""
    file = folder / "peer-input.npz"
    np.savez(file, *data[0], *task.model(seed).get_weights())
    arguments = [file, peer, rate, steps, PEERS[peer].batch_size, warmup_steps(steps), seed]
    result = run_apart(folder / "peers", HERE / "peers.txt", HERE / "peer_fit.py", *arguments)
    file.unlink()
    return result
