"""The race's optimizers, and where the search for each one's learning rate starts."""

import keras
from keras import optimizers

import keras_geodesic as kg

OURS = "WhitenedSGeO"


def warmup_steps(steps):
    return min(50, steps // 5)


def cosine(rate, steps):
    """The schedule that every entrant gets: a linear warm-up, then cosine decay to zero."""
    warmup = warmup_steps(steps)
    return keras.optimizers.schedules.CosineDecay(
        0.0, steps - warmup, warmup_target=rate, warmup_steps=warmup
    )


def nesterov(momentum):
    return lambda rate, steps: optimizers.SGD(cosine(rate, steps), momentum, nesterov=True)


# name -> (peak rate, steps) -> optimizer
ENTRANTS = {
    "Adam": lambda rate, steps: optimizers.Adam(cosine(rate, steps)),
    # Keras advises keeping a classifier's last layer out of Muon.
    "Muon": lambda rate, steps: optimizers.Muon(cosine(rate, steps), exclude_layers=["head"]),
    "Nesterov 0.9": nesterov(0.9),
    "Nesterov 0.99": nesterov(0.99),
    # It averages its iterates in place of a decay.
    "ScheduleFreeAdamW": lambda rate, steps: optimizers.ScheduleFreeAdamW(
        rate, warmup_steps=warmup_steps(steps)
    ),
    "SGeO-N": lambda rate, steps: kg.SGeON(cosine(rate, steps)),
    OURS: lambda rate, steps: kg.WhitenedSGeO(cosine(rate, steps)),
}

# Starting near the answer saves runs. The search moves on from here until the best is inside.
TASK_ORDER = ("curves", "mnist", "mnist-tanh", "faces", "classifier", "transformer")
FIRST_RATES = {
    "Adam": (0.004, 0.004, 0.001, 0.002, 0.008, 0.004),
    "Muon": (0.032, 0.016, 0.008, 0.008, 0.008, 0.008),
    "Nesterov 0.9": (0.016, 0.016, 0.004, 0.002, 0.128, 0.256),
    "Nesterov 0.99": (0.008, 0.008, None, None, None, None),
    "ScheduleFreeAdamW": (0.032, 0.008, 0.002, 0.004, 0.016, 0.008),
    "SGeO-N": (0.25, 1.0, None, 1.0, None, None),
    OURS: (0.002, 0.002, 0.002, 0.002, 0.002, 0.002),
}


def first_rates(task):
    """The entrants in `task`, and the rate to try first for each."""
    rates = {entrant: row[TASK_ORDER.index(task)] for entrant, row in FIRST_RATES.items()}
    return {entrant: rate for entrant, rate in rates.items() if rate}
