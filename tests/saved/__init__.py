"""Files as each release saved them. Add files here; never change or remove one."""

from pathlib import Path

import numpy as np

FIXTURE_DIRECTORY = Path(__file__).parent


def tokens():
    """The data of `deep-0.1.0.keras`, which has a large embedding and kernels of one shape."""
    x = np.random.RandomState(0).randint(40, size=(240, 2))
    return x, np.sin(x).sum(axis=1)


def posterior(rate=3.0):
    """The target of the saved draws."""
    from tensorflow_probability import distributions as tfd

    return tfd.JointDistributionNamed(
        {
            "scale": tfd.Gamma(9.0, rate),
            "offsets": lambda scale: tfd.Sample(tfd.Normal(0, scale), 2),
        }
    )
