import numpy as np
import pytest
from scipy import ndimage

from keras_geodesic.problems import datasets

pytestmark = pytest.mark.once


def test_each_curve_is_one_thin_stroke_and_repeats_with_its_seed():
    train, test = datasets.curves(50, 5)
    assert (train.shape, test.shape, train.dtype) == ((50, 784), (5, 784), np.float32)
    assert train.min() == 0 and train.max() == 1 and 0.01 < train.mean() < 0.1
    strokes = [ndimage.label(image.reshape(28, 28) > 0.05, np.ones((3, 3)))[1] for image in train]
    assert np.median(strokes) == 1
    np.testing.assert_array_equal(train, datasets.curves(50, 5).train)


def test_faces_are_split_by_person_and_standardised(tmp_path):
    person = np.tile(np.arange(8), 2)
    photos = np.broadcast_to(10 * person[:, None, None], (16, 64, 64)).astype("uint8")
    np.savez(tmp_path / "olivetti_faces.npz", images=photos, person=person)
    train, test = datasets.faces(tmp_path, 120, 20)
    assert (train.shape, test.shape) == ((120, 625), (20, 625))
    deviation = np.arange(6).std()
    assert np.unique(train.round(4)) == pytest.approx((np.arange(6) - 2.5) / deviation, abs=1e-3)
    assert np.unique(test.round(4)) == pytest.approx(np.array([3.5, 4.5]) / deviation, abs=1e-3)


def save_mnist(file, images):
    np.savez(file, x_train=images, y_train=[3, 4], x_test=images[:1], y_test=[3])


def test_mnist_is_read_from_a_file_or_its_folder(tmp_path):
    save_mnist(tmp_path / "mnist.npz", np.full((2, 28, 28), 51, "uint8"))
    for path in (tmp_path, tmp_path / "mnist.npz"):
        images, labels = datasets.labelled_mnist(path)
        np.testing.assert_allclose(images.train, np.full((2, 784), 0.2))
        assert labels.train.tolist() == [3, 4]


def test_bad_files_are_named(tmp_path):
    file = tmp_path / "mnist.npz"
    with pytest.raises(FileNotFoundError, match="mnist.npz"):
        datasets.mnist(tmp_path)
    save_mnist(file, np.zeros((2, 28, 28)))
    with pytest.raises(ValueError, match="uint8.*float64"):
        datasets.mnist(file)
    for content in (b"", b"1,2,3", file.read_bytes()[:200]):
        file.write_bytes(content)
        with pytest.raises(ValueError, match="mnist.npz must be an .npz archive.*x_train"):
            datasets.mnist(file)
    save_mnist(file, np.array([{}, {}]))  # would need unpickling
    with pytest.raises(ValueError, match="numeric arrays"):
        datasets.mnist(file)
