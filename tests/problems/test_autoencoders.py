import keras
import numpy as np
import pytest

from keras_geodesic.problems import autoencoders, datasets


def test_the_mnist_model_is_the_papers():
    model = autoencoders.AUTOENCODERS["mnist"].model(seed=1)
    assert [layer.units for layer in model.layers] == [1000, 500, 250, 30, 250, 500, 1000, 784]
    activations = [layer.activation.__name__ for layer in model.layers]
    assert activations == (["sigmoid"] * 3 + ["linear"]) * 2
    for layer in model.layers:
        kernel, bias = layer.get_weights()
        assert (np.count_nonzero(kernel, axis=0) == 15).all() and not bias.any()
        assert kernel[kernel != 0].std() == pytest.approx(1, abs=0.15)


def test_loss_and_error_are_summed_over_pixels_and_survive_saving(tmp_path):
    problem = autoencoders.Autoencoder(784, (8, 3))
    images = datasets.curves(10, 1).train
    model = problem.model()
    model.compile("sgd", **problem.objective())
    model.optimizer.build(model.trainable_variables)
    model.save(tmp_path / "model.keras")
    logs = keras.saving.load_model(tmp_path / "model.keras").evaluate(
        images, images, verbose=0, return_dict=True
    )
    p = problem.reconstruct(model, images).astype("float64")
    entropy = -images * np.log(p) - (1 - images) * np.log1p(-p)
    assert logs["loss"] == pytest.approx(entropy.sum(1).mean(), rel=1e-4)
    assert logs["error"] == pytest.approx(((images - p) ** 2).sum(1).mean(), rel=1e-4)
