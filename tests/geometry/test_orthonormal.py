from itertools import groupby

import numpy as np
from keras import ops

from keras_geodesic.geometry.orthonormal import orthonormalise
from tests.support import assert_close, random_arrays


def run(matrices):
    """Neighbours of one shape share a stack."""
    stacks = [ops.convert_to_tensor(np.stack(list(run))) for _, run in groupby(matrices, np.shape)]
    return [basis for stack in orthonormalise(stacks) for basis in ops.convert_to_numpy(stack)]


def test_it_equals_qr_on_matrices_of_several_shapes_and_conditions():
    matrices = random_arrays([(50, 8), (6, 6), (9, 1), (40, 5), (40, 5)], 0)
    matrices[3] *= np.logspace(-6, 6, 5, dtype="float32")
    matrices[4] += 300 * matrices[4][:, :1]
    for matrix, basis in zip(matrices, run(matrices), strict=True):
        q, r = np.linalg.qr(matrix.astype("float64"))
        assert_close(basis, q * np.sign(np.diag(r)), 1e-4)


def test_rank_deficient_matrices_give_finite_bases_that_amplify_nothing():
    a, b = random_arrays([(30, 2), (2, 32)], 0)
    matrices = [a @ b[:, :12], np.ones((40, 32), "float32"), np.zeros((5, 3), "float32")]
    bases = list(run(matrices))
    for matrix, basis in zip(matrices, bases, strict=True):
        assert np.linalg.norm(basis, 2) < 1.05
        assert_close(basis @ (basis.T @ matrix), matrix, 0.05)
