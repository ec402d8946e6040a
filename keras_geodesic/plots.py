"""Pictures of what an optimizer did. They need Matplotlib."""

from typing import Any

import numpy as np


def plot_latent_path(optimizer: Any, axes: Any = None) -> Any:
    """Draw an `AdaGeo`'s last latent phase in its first two coordinates, and return the axes."""
    import matplotlib.pyplot as plt

    optimizer = getattr(optimizer, "inner_optimizer", optimizer)  # under loss scaling
    observed, tried, accepted = optimizer.latent_path()
    axes = axes or plt.figure(layout="constrained").gca()

    def draw(points: np.ndarray, style: str, label: str) -> None:
        axes.plot(*np.pad(points, [(0, 0), (0, 1)]).T[:2], style, label=label)

    draw(observed, "C0.-", "Observed points")
    draw(np.vstack([observed[-1:], tried[accepted]]), "C3.-", "Accepted latent steps")
    draw(tried[~accepted], "kx", "Rejected")
    axes.set(xlabel="Latent coordinate 1", ylabel="Latent coordinate 2")
    axes.legend()
    return axes
