"""Geodesic optimizers and posterior samplers for Keras 3."""

from typing import TYPE_CHECKING

from keras_geodesic.callbacks import GammaLogger, LatentLogger, WithoutLookahead
from keras_geodesic.optimizers.geo import GeO, GeON
from keras_geodesic.optimizers.sgeo import SGeO, SGeON
from keras_geodesic.optimizers.whitened import WhitenedSGeO
from keras_geodesic.optimizers.wiring import BACKEND
from keras_geodesic.plots import plot_latent_path
from keras_geodesic.unavailable import needs_tensorflow

if TYPE_CHECKING or BACKEND == "tensorflow":
    from keras_geodesic.draws import PosteriorDraws
    from keras_geodesic.gplvm import GPLVM
    from keras_geodesic.optimizers.adageo.optimizer import AdaGeo
    from keras_geodesic.optimizers.sgld import SGLD
    from keras_geodesic.sampling.api import learned_map, sample
else:
    GPLVM, AdaGeo = map(needs_tensorflow, ("GPLVM", "AdaGeo"))
    SGLD, PosteriorDraws = map(needs_tensorflow, ("SGLD", "PosteriorDraws"))
    learned_map, sample = map(needs_tensorflow, ("learned_map", "sample"))

__version__ = "0.3.0.dev0"

__all__ = [
    "GPLVM",
    "SGLD",
    "AdaGeo",
    "GammaLogger",
    "GeO",
    "GeON",
    "LatentLogger",
    "PosteriorDraws",
    "SGeO",
    "SGeON",
    "WhitenedSGeO",
    "WithoutLookahead",
    "learned_map",
    "plot_latent_path",
    "sample",
]
