"""What importing this package adds to Keras's optimizer wrappers and to its registry of names.

Under `mixed_float16`, `compile` replaces `model.optimizer` with a `LossScaleOptimizer`, which
gives its inner optimizer no hook. Wrappers around Keras's own optimizers behave as before.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

import keras
from keras.optimizers import LossScaleOptimizer, MultiOptimizer, Optimizer
from keras.src.optimizers import ALL_OBJECTS_DICT

from keras_geodesic.optimizers.nesting import find_optimizers

OptimizerClass = TypeVar("OptimizerClass", bound=type)


def register(optimizer_class: OptimizerClass) -> OptimizerClass:
    """Lets `load_model` find the class, and `compile` and `keras.optimizers.get` take its name."""
    for name in (optimizer_class.__name__, optimizer_class.__name__.lower()):
        ALL_OBJECTS_DICT.setdefault(name, optimizer_class)
    return keras.saving.register_keras_serializable("keras_geodesic")(optimizer_class)


@contextmanager
def _without_lookahead(self: Optimizer) -> Iterator[None]:
    """Enters `without_lookahead` on each inner optimizer that has it."""
    optimizers = find_optimizers(self, "install_evaluation_weights")
    if not optimizers:
        raise ValueError(
            "`without_lookahead` needs a geodesic optimizer, such as SGeON, or AdaGeo. "
            f"Received: optimizer={self!r}, which wraps neither"
        )
    with ExitStack() as stack:
        for optimizer in optimizers:
            stack.enter_context(optimizer.without_lookahead())
        yield


def _load_own_variables(self: Optimizer, store: Any) -> None:
    """Skips the wrapper's copy of the inner variables, whose layout may need a migration.

    Keras loads each inner optimizer from a store of its own afterwards.
    """
    if not (self.built and find_optimizers(self, "format_version")):
        return Optimizer.load_own_variables(self, store)
    for index, variable in enumerate(self._variables):
        variable.assign(store[str(index)])


for _wrapper_class in (LossScaleOptimizer, MultiOptimizer):
    _wrapper_class.without_lookahead = _without_lookahead
    _wrapper_class.load_own_variables = _load_own_variables
