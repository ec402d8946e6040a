import pytest

from keras_geodesic.geometry.kernels import as_kernel, is_table

pytestmark = pytest.mark.once


@pytest.mark.parametrize(
    ("name", "shape", "matrix"),
    [
        pytest.param("kernel", (784, 10), (784, 10), id="dense"),
        pytest.param("kernel", (3, 3, 64, 128), (576, 128), id="convolution"),
        pytest.param("kernel", (5, 5, 1, 16), (25, 16), id="first convolution"),
        pytest.param("kernel", (3, 3, 64, 2), (9, 128), id="depthwise"),
        pytest.param("kernel", (96, 4, 24), (96, 96), id="into heads"),
        pytest.param("kernel", (4, 24, 96), (96, 96), id="out of heads"),
        pytest.param("recurrent_kernel", (32, 128), (32, 128), id="LSTM"),
        pytest.param("embeddings", (100, 16), (100, 16), id="small embedding"),
        pytest.param("embeddings", (5000, 16), (5000, 16), id="large embedding"),
    ],
)
def test_kernels_read_as_inputs_by_outputs(name, shape, matrix):
    assert as_kernel(name, shape) == matrix
    assert is_table(name, shape) == (shape[0] == 5000)


@pytest.mark.parametrize(
    ("name", "shape"),
    [("bias", (4, 24)), ("gamma", (8, 8)), ("x", (7,)), ("x", ()), ("x", (1, 1, 9)), ("x", (3, 0))],
)
def test_other_weights_are_not_kernels(name, shape):
    assert as_kernel(name, shape) is None
