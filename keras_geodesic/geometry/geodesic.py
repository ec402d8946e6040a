"""The steps of "Stochastic Geodesic Optimization for Neural Networks".

`g` is the gradient, `d` the previous update, a bar a unit vector over the whole model,
and `c = ḡ·d̄`. Weights are held at the look-ahead point `φ = θ + μd`. Every step is a
mix of `d` and `g`, so the rules here work on scalars and `advance` alone on tensors.
"""

import math
from typing import NamedTuple

from keras import ops

from keras_geodesic.geometry import Tensor
from keras_geodesic.geometry.vectors import LARGE, TINY, Heading, reciprocal

LEAST_ANNEALED = 0.1
"""About half of the share of its rate that Adam steps by, when gradients are only noise."""


MIN_LOG_STEP_SCALE = -12.0
"""A lower bound, so that the step never underflows and can grow back."""

TARGET_COSINE = 0.1
"""Where SGeO oscillates, `c` averages 0.27 to 0.37. Minibatch noise alone leaves it near 0."""

MAX_ANNEALING_GAIN, ANNEALING_GAIN_FACTOR = 0.05, 0.25
"""The gain is the factor over `√D`, for D weights. A large network oscillates along its stiffest
directions while it progresses along the others, so fast annealing would stall it."""


class Mix(NamedTuple):
    """The vector `previous * d + gradient * g`."""

    previous: Tensor
    gradient: Tensor


class Step(NamedTuple):
    """The next update `d'`, the change in `φ`, and the adaptive coefficient."""

    update: Mix
    move: Mix
    gamma: Tensor


class Path(NamedTuple):
    """The last move, for the restart of `geo_step`."""

    slope: Tensor  # the loss's slope along d, where the last move began
    reach: Tensor  # how far that move went along d, in lengths of d


def choose(condition: Tensor, if_true: Mix, if_false: Mix) -> Mix:
    return Mix(*(ops.where(condition, a, b) for a, b in zip(if_true, if_false, strict=True)))


def looking_ahead(update: Mix, lookahead: float) -> Mix:
    """`φ' − φ = d' + μ(d' − d)`."""
    return Mix((1 + lookahead) * update.previous - lookahead, (1 + lookahead) * update.gradient)


def sgeo_step(
    heading: Heading, rate: Tensor, lookahead: float, uphill: float | None, turn: float = 1.0
) -> Step:
    """Algorithm 2: `d' = ε(γ d̄ − κ ḡ)` with `γ = 1 + κc`. The paper's `turn` κ is 1.

    That equals `ε(d̄ − κ ḡ⊥)`, which cannot turn round or stop. So it restarts, as
    `d' = −ε ḡ`, where `c` passes `uphill` or the gradient vanishes. `None` never restarts.
    """
    gamma = 1 + turn * heading.cosine
    descent = -rate * reciprocal(heading.gradient_norm)
    update = Mix(rate * gamma * reciprocal(heading.length), turn * descent)
    if uphill is not None:
        stuck = (heading.cosine > uphill) | (heading.gradient_norm <= TINY)
        update = choose(stuck, Mix(0.0, descent), update)
    return Step(update, looking_ahead(update, lookahead), gamma)


def anneal_step_scale(log_step_scale: Tensor, cosine: Tensor, weight_count: int) -> Tensor:
    """The next log of a factor, at most 1, on SGeO's ε. It falls while the steps oscillate."""
    gain = min(MAX_ANNEALING_GAIN, ANNEALING_GAIN_FACTOR / math.sqrt(max(weight_count, 1)))
    return ops.clip(log_step_scale + gain * (TARGET_COSINE - cosine), MIN_LOG_STEP_SCALE, 0.0)


def brake(log_gain: Tensor, cosine: Tensor, anneal: bool) -> Tensor:
    """The next log of a factor, at most 1, on the length of a normalised step.

    Such steps circle a minimum at their own length, and keep meeting the gradient head on.
    The factor falls while `c` averages over 0.3. Noise alone leaves `c` far below that.

    Once noise outweighs progress, `c` is positive more often than not. To `anneal` is to follow
    that sign. It always favours a shorter step in the end, so it applies only above a floor.
    """
    change = 0.05 * (0.3 - cosine)
    if anneal:
        change = ops.where(log_gain > math.log(LEAST_ANNEALED), -0.03 * ops.sign(cosine), change)
    return ops.clip(log_gain + change, MIN_LOG_STEP_SCALE, 0.0)


def geo_step(
    heading: Heading, path: Path, rate: Tensor, alpha: float, lookahead: float, restart: bool
) -> Step:
    """Algorithm 1: `d' = αγ d − ε g` with `γ = 1 − c`.

    `αγ` can pass 1, so a move can overshoot by more than the path has gained. With
    `restart`, once `c > 0` the momentum is dropped, and `φ` takes a gradient step and
    goes back along `d` to where the slopes at the last move's ends put the minimum.
    """
    gamma = 1 - heading.cosine
    update = Mix(alpha * gamma, -rate)
    move = looking_ahead(update, lookahead)
    if restart:
        slope = heading.gradient_norm * heading.cosine
        overshoot = path.reach * slope * reciprocal(slope + ops.relu(-path.slope))
        undone_by_gradient = rate * slope * reciprocal(heading.length)
        uphill = heading.cosine > 0
        move = choose(uphill, Mix(-ops.relu(overshoot - undone_by_gradient), -rate), move)
        update = choose(uphill, Mix(0.0, 0.0), update)
    return Step(update, move, gamma)


def compute_path(step: Step, heading: Heading) -> Path:
    """The path after `step`, by the law of cosines. It is not finite if the step is not."""
    c, norm = heading.cosine, heading.gradient_norm
    sides = [step.update.previous * heading.length, step.update.gradient * norm]
    scale = ops.maximum(*map(ops.abs, sides))
    unit = reciprocal(scale)
    d, g = (side * unit for side in sides)
    along_d, along_g = d + c * g, c * d + g  # d'·d̄ and d'·ḡ, over `scale`
    size = ops.sqrt(ops.relu(d * along_d + g * along_g))
    moved = step.move.previous * heading.length * along_d + step.move.gradient * norm * along_g
    return Path(
        slope=norm * (along_g * reciprocal(size)),
        reach=moved * unit / ops.maximum(size * size, 1e-6),
    )


def advance(
    update: Mix, move: Mix, weight: Tensor, previous: Tensor, gradient: Tensor
) -> tuple[Tensor, Tensor]:
    """One variable's next `φ` and `d`."""
    weight = weight + (move.previous * previous + move.gradient * gradient)
    keep = update.previous
    if math.prod(weight.shape) >= LARGE:
        # Both results read the old d. Unless d' depends on φ', XLA copies d to keep them apart.
        keep = ops.where(ops.isnan(weight[(0,) * len(weight.shape)]), 0.0, keep)
    return weight, keep * previous + update.gradient * gradient
