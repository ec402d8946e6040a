"""Stand-ins, on other back ends, for what needs TensorFlow."""

from typing import Any, NoReturn

import keras

from keras_geodesic.optimizers.base import register


def needs_tensorflow(name: str) -> Any:
    """A class that refuses to be made, whether by a call or by loading a saved model."""

    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise RuntimeError(
            f"{name} needs Keras's TensorFlow back end, and this is {keras.backend.backend()!r}. "
            "Set KERAS_BACKEND=tensorflow before importing Keras."
        )

    return register(type(name, (), dict.fromkeys(("__new__", "from_config", "get_config"), refuse)))
