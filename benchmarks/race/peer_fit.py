"""Trains the CURVES-like autoencoder with K-FAC or SOAP, in the peers' own environment.

Arguments: an .npz of images and starting weights, the peer, its rate, steps, batch size and
warm-up steps, and a seed. It prints one line of JSON.
"""

import json
import sys
import time

import numpy as np


def forward(parameters, x, sigmoid):
    layers = len(parameters) // 2
    for i in range(layers):
        x = x @ parameters[2 * i] + parameters[2 * i + 1]
        if i + 1 not in (layers // 2, layers):
            x = sigmoid(x)
    return x


def soap(weights, rate, steps, warmup):
    import torch
    from pytorch_optimizer import SOAP

    torch.set_flush_denormal(True)  # as XLA does
    parameters = [torch.tensor(w, requires_grad=True) for w in weights]
    optimizer = SOAP(parameters, rate, weight_decay=0.0)

    def step(t, images):
        decay = (1 + np.cos(np.pi * (t - warmup) / (steps - warmup))) / 2
        optimizer.param_groups[0]["lr"] = rate * (t / warmup if t < warmup else decay)
        optimizer.zero_grad()
        x = torch.from_numpy(images)
        logits = forward(parameters, x, torch.sigmoid)
        loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, x, reduction="sum")
        (loss / len(x)).backward()
        optimizer.step()
        return [p.detach() for p in parameters]

    return step


def kfac(weights, damping, _steps, _warmup):
    """K-FAC sets its own rate, momentum and damping, so the first damping is what is tuned."""
    import jax
    import kfac_jax

    l2 = 1e-5

    def loss(parameters, images):
        logits = forward(parameters, images, jax.nn.sigmoid)
        kfac_jax.register_sigmoid_cross_entropy_loss(logits, images)
        penalty = l2 / 2 * sum((p**2).sum() for p in parameters)
        return (jax.nn.softplus(logits) - images * logits).sum(1).mean() + penalty

    optimizer = kfac_jax.Optimizer(
        jax.value_and_grad(loss),
        l2_reg=l2,
        use_adaptive_learning_rate=True,
        use_adaptive_momentum=True,
        use_adaptive_damping=True,
        initial_damping=damping,
        num_burnin_steps=0,
        multi_device=False,
    )
    parameters, state = [jax.numpy.array(w) for w in weights], None

    def step(t, images):
        nonlocal parameters, state
        key = jax.random.PRNGKey(t)
        if state is None:
            state = optimizer.init(parameters, key, images)
        parameters, state, _ = optimizer.step(
            parameters, state, key, batch=images, global_step_int=t
        )
        return jax.block_until_ready(parameters)

    return step


def error(parameters, images):
    def sigmoid(x):
        return (1 + np.tanh(x / 2)) / 2

    logits = forward([np.asarray(p) for p in parameters], images, sigmoid)
    value = float(((sigmoid(logits) - images) ** 2).sum(1).mean())
    return value if np.isfinite(value) else np.inf


def main(file, peer, rate, *integers):
    steps, batch_size, warmup, seed = map(int, integers)
    with np.load(file) as archive:
        train, test, *weights = archive.values()
    step = {"K-FAC": kfac, "SOAP": soap}[peer](weights, float(rate), steps, warmup)
    rng, batches = np.random.default_rng(seed), len(train) // batch_size
    seconds, curve = [], []
    for t in range(steps):
        if t % batches == 0:
            order = rng.permutation(len(train))
        start = time.perf_counter()
        parameters = step(t, train[order[t % batches * batch_size :][:batch_size]])
        seconds.append(time.perf_counter() - start)
        if (t + 1) % max(1, steps // 20) == 0:
            curve.append(round(error(parameters, train[:500]), 3))
    result = {"train": error(parameters, train[::2]), "test": error(parameters, test)}
    print(json.dumps(result | {"curve": curve, "seconds": seconds}))


if __name__ == "__main__":
    main(*sys.argv[1:])
