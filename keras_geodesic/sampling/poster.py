"""Warm-up for the AdaGeo poster's sampler, its equation 5, with the poster's own sizes."""

import math

import numpy as np
import tensorflow as tf

from keras_geodesic.geometry import gplvm
from keras_geodesic.sampling import stochastic
from keras_geodesic.sampling.chains import Chains
from keras_geodesic.sampling.kernels import Metropolis, Surface

BURN_IN, PILOT_DRAWS, PILOT_THIN = 10_000, 100, 250


def warm_up(chains: Chains, records: np.ndarray, latent_dim: int) -> int:
    """Fits a GP-LVM to a Metropolis pilot on all of the data, and starts SGLD in its latents."""
    split, count = chains.target.split, chains.count
    chains.batch_size = None
    chains.set(Metropolis(records, np.full(count, 0.1), 1.0), ())
    chains.collect(1, BURN_IN)
    chains.set(chains.state._replace(rate=0.0), ())
    records = chains.collect(math.ceil(PILOT_DRAWS / count), PILOT_THIN).record
    records = records.reshape(-1, records.shape[-1])
    x = split(records).x
    chains.batch_size = chains.target.batch_size

    centred, settings = x - x.mean(0), gplvm.Settings(latent_dim, None, True, 100)
    spectrum = gplvm.spectrum(tf.constant(centred @ centred.T))
    fit = tf.function(gplvm.fit, autograph=False)(*spectrum, np.float64(x.shape[1]), settings)[0]
    weights = tf.linalg.cholesky_solve(fit.posterior(None).factor, centred)
    return stochastic.settle(chains, Surface(fit, weights, x.mean(0)), fit.latents.numpy(), records)
