"""The public functions. The rest of the package is imported when they are first called."""

import secrets
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import tensorflow as tf

from keras_geodesic import arguments
from keras_geodesic.geometry import Tensor, gp

if TYPE_CHECKING:
    import xarray

METHODS = ("adageo", "sgld", "latent_sgld")


def sample(
    target: Any,
    *,
    num_draws: int = 1000,
    num_chains: int = 4,
    initial_state: Any = None,
    bijector: Any = None,
    log_likelihood: Callable[[Any, Any], Tensor] | None = None,
    data: Any = None,
    batch_size: int | None = None,
    method: str = "adageo",
    seed: int | None = None,
    progress: bool = True,
    thin: int | None = None,
    step_size: float | Callable[[Tensor], Tensor] | None = None,
    latent_dim: int = 5,
    resume: "xarray.DataTree | None" = None,
) -> "xarray.DataTree":
    """Draws from a posterior, as a DataTree that ArviZ reads.

    Args:
        target: A TFP distribution, such as `joint.experimental_pin(y=y)`, or a function that
            gives the log density of one point. With `log_likelihood`, it is the prior.
        num_draws: For each chain, after a warm-up that is never returned.
        num_chains: They run vectorised, under XLA.
        initial_state: One point: a tensor, or a dict of them. A function needs it.
        bijector: From unconstrained values to the state, or a dict of bijectors by name.
            A distribution has its own.
        log_likelihood: `log_likelihood(state, batch)` gives one value for each example.
        data: An array, or a tuple or dict of arrays, with a row for each example.
        batch_size: The rows that each gradient sees. `None` is all of them.
        method: `"adageo"` learns a map to a standard normal, and samples inside it. `"sgld"`
            is the AdaGeo poster's equation 4. `"latent_sgld"` is its equation 5, which keeps
            to a surface and so understates the posterior's spread.
        seed: The same seed gives the same draws.
        progress: Whether to show a progress bar.
        thin: The fewest steps for each draw. `None` lets the warm-up choose.
        step_size: ε for the two SGLD methods: a number, or a function of the iteration such
            as a Keras schedule. `None` lets the warm-up choose.
        latent_dim: Q, for `"latent_sgld"`.
        resume: An earlier result for the same target, to add `num_draws` to with no new
            warm-up. It sets the method, the chains, the seed and the thinning.

    Example:

    >>> import tensorflow_probability as tfp
    >>> draws = kg.sample(tfp.distributions.Gamma(3.0, 1.0), seed=0, progress=False)
    >>> round(float(draws.posterior["x"].mean()))
    3
    """
    from keras_geodesic.sampling import graph_cleanup, results, run
    from keras_geodesic.sampling.chains import Chains

    num_draws = arguments.integer("num_draws", num_draws, least=1)
    latent_dim = arguments.integer("latent_dim", latent_dim, least=1, most=50)
    progress = arguments.flag("progress", progress)
    if step_size is not None and not callable(step_size):
        step_size = arguments.number("step_size", step_size, positive=True)
    seed = secrets.randbits(63) if seed is None else seed
    options = results.Run(
        arguments.choice("method", method, METHODS),
        arguments.integer("seed", seed, least=0, most=2**63 - 1),
        arguments.integer("num_chains", num_chains, least=1, most=1024),
        0 if thin is None else arguments.integer("thin", thin, least=1),
        0,
        int(step_size is not None),
    )
    saved = None if resume is None else results.load_saved_run(resume)
    options = options if saved is None else saved.run
    if step_size is not None and options.method == "adageo":
        raise ValueError(
            "The method 'adageo' tunes its own step, so leave out `step_size` or choose 'sgld'."
        )

    with graph_cleanup.release_compiled_functions():
        problem = run.read_target(target, initial_state, bijector, log_likelihood, data, batch_size)
        chains = Chains(problem, options.num_chains, options.seed, run.as_schedule(step_size))
        if saved is None:
            tree = run.sample_new_run(chains, options, num_draws, latent_dim, progress)
        else:
            tree = run.resume_run(chains, saved, resume, num_draws, progress)
    for note in tree.attrs["warnings"].splitlines():
        warnings.warn(note, RuntimeWarning, stacklevel=2)
    return tree


def learned_map(draws: "xarray.DataTree") -> Any:
    """The map that `sample` learned, as a float64 TFP bijector on vectors.

    It takes a standard normal close to the posterior of the variables' unconstrained values,
    flattened and joined in the order of `draws.posterior`.
    """
    from keras_geodesic.sampling import results

    run, position, *_ = results.load_saved_run(draws)
    if run.method != "adageo":
        raise ValueError(f"Only 'adageo' learns a map. These draws are from {run.method!r}.")
    learned = tf.nest.map_structure(tf.constant, position.settings[0])
    size = learned.affine.centre.shape[0]

    def on_rows(function: Callable[[Tensor], Tensor], vectors: bool) -> Callable[[Tensor], Tensor]:
        def apply(value: Tensor) -> Tensor:
            shape = tf.shape(value) if vectors else tf.shape(value)[:-1]
            return tf.reshape(function(tf.reshape(value, [-1, size])), shape)

        return apply

    return gp.tfp().bijectors.Inline(
        on_rows(learned.forward, True),
        on_rows(lambda x: learned.pull_back(x, tf.zeros_like(x))[0], True),
        on_rows(lambda x: -learned.pull_back(x, tf.zeros_like(x))[2], False),
        forward_min_event_ndims=1,
        name="learned_map",
    )
