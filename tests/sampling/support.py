import numpy as np

import keras_geodesic as kg


def sample(target, **options):
    return kg.sample(target, **{"seed": 0, "progress": False} | options)


def assert_moments(draws, means, sds, tolerance=0.1):
    """Means within a tenth of an sd, and sds within a tenth."""
    draws = np.asarray(draws)
    np.testing.assert_allclose((draws.mean((0, 1)) - means) / sds, 0, atol=tolerance)
    np.testing.assert_allclose(draws.std((0, 1)) / sds, 1, atol=tolerance)
