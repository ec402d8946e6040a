"""Image sets for the autoencoders, as float32 rows of pixels."""

from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

import keras
import numpy as np
from scipy import ndimage


class Split(NamedTuple):
    """Training and held-out examples."""

    train: np.ndarray
    test: np.ndarray


def _read(path: str | Path, filename: str, keys: tuple[str, ...]) -> list[np.ndarray]:
    """Read `keys` from the archive at `path`, or from `filename` in that folder."""
    file = Path(path) / filename if Path(path).is_dir() else Path(path)
    try:
        with np.load(file) as archive:
            return [archive[key] for key in keys]
    except (KeyError, ValueError, TypeError, EOFError, BadZipFile) as error:
        raise ValueError(
            f"{file} must be an .npz archive of the numeric arrays {', '.join(keys)}."
        ) from error


def labelled_mnist(path: str | Path | None = None) -> tuple[Split, Split]:
    """MNIST's images, in [0, 1], and its labels (LeCun, Cortes and Burges).

    Args:
        path: `mnist.npz` or its folder. `None` downloads it through Keras.
    """
    if path is None:
        (train, train_labels), (test, test_labels) = keras.datasets.mnist.load_data()
    else:
        train, train_labels, test, test_labels = _read(
            path, "mnist.npz", ("x_train", "y_train", "x_test", "y_test")
        )
    if train.dtype != np.uint8:
        raise ValueError(f"MNIST's pixels must be uint8, from 0 to 255. Received: {train.dtype}")
    images = (x.reshape(-1, 784).astype("float32") / 255 for x in (train, test))
    return Split(*images), Split(train_labels, test_labels)


def mnist(path: str | Path | None = None) -> Split:
    """MNIST's images alone. See `labelled_mnist`."""
    return labelled_mnist(path)[0]


def curves(train_size: int = 20_000, test_size: int = 10_000, seed: int = 0) -> Split:
    """CURVES-like images: 28 x 28, each a parabola through three points in [2, 26]²."""
    anchors = np.random.default_rng(seed).uniform(2, 26, (train_size + test_size, 3, 2))
    t = np.linspace(0, 1, 65)[:, None]
    lagrange = np.hstack([(1 - t) * (1 - 2 * t), 4 * t * (1 - t), t * (2 * t - 1)])
    points = (lagrange @ anchors).astype("float32")
    lengths = np.linalg.norm(np.diff(points, axis=1), axis=-1, keepdims=True)
    middles = (points[:, 1:] + points[:, :-1]) / 2

    # A Gaussian pen is separable, so a stroke is one matrix product.
    pixels = np.arange(28, dtype="float32") + 0.5
    rows, columns = (np.exp(-2 * (middles[..., [axis]] - pixels) ** 2) for axis in (0, 1))
    ink = (rows * lengths).transpose(0, 2, 1) @ columns
    images = np.where(ink < 1 / 255, 0, np.minimum(ink, 1)).reshape(-1, 784)
    return Split(images[:train_size], images[train_size:])


def faces(
    path: str | Path | None = None,
    train_size: int = 103_500,
    test_size: int = 10_000,
    seed: int = 0,
) -> Split:
    """FACES-like images: Olivetti photographs rotated, scaled and cropped to 25 x 25.

    A quarter of the people are held out. Pixels are standardised by the training
    set's mean and deviation. The photographs are from AT&T Laboratories Cambridge,
    in Sam Roweis's 64 x 64 version.

    Args:
        path: `olivetti_faces.npz` (`images` and `person`) or its folder. `None`
            downloads the photographs through scikit-learn.
    """
    if path is None:
        from sklearn.datasets import fetch_olivetti_faces

        olivetti = fetch_olivetti_faces()
        photos, person = olivetti.images, olivetti.target
    else:
        photos, person = _read(path, "olivetti_faces.npz", ("images", "person"))
    rng = np.random.default_rng(seed)
    people = np.unique(person)
    held_out = np.isin(person, people[len(people) * 3 // 4 :])
    train = _random_crops(photos[~held_out], train_size, rng)
    test = _random_crops(photos[held_out], test_size, rng)
    mean, deviation = train.mean(), train.std()
    return Split((train - mean) / deviation, (test - mean) / deviation)


def _random_crops(photos: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Central crops, turned by up to 90° and reduced 1.4 to 1.8 times."""
    axis = np.arange(25) - 12
    grid = (axis[:, None] + 1j * axis).ravel()
    crops = np.empty((count, grid.size), "float32")
    for i, photo in enumerate(photos[:count].astype("float32")):
        size = (len(crops[i :: len(photos)]), 1)
        turns = rng.uniform(1.4, 1.8, size) * np.exp(1j * rng.uniform(-np.pi / 2, np.pi / 2, size))
        at = turns * grid + (len(photo) - 1) / 2 * (1 + 1j)
        crops[i :: len(photos)] = ndimage.map_coordinates(
            photo, [at.real, at.imag], order=1, mode="nearest"
        )
    return crops
