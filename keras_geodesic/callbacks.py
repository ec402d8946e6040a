"""Callbacks for this package's optimizers."""

from typing import Any

import keras

from keras_geodesic.optimizers.nesting import find_optimizers

Logs = dict[str, Any] | None


class OptimizerCallback(keras.callbacks.Callback):
    """A callback for the optimizers whose class has `required_attribute`.

    Args:
        optimizer: The optimizer to use, if the model has several. `None` is `model.optimizer`.
            Either is searched through loss scaling, `MultiOptimizer` and `AdaGeo`.
    """

    required_attribute: str
    required_optimizer: str  # for error messages

    def __init__(self, optimizer: keras.optimizers.Optimizer | None = None) -> None:
        super().__init__()
        if not isinstance(optimizer, keras.optimizers.Optimizer | None):
            raise ValueError(
                f"`optimizer` must be a Keras optimizer or None. Received: optimizer={optimizer!r}"
            )
        self.optimizer = optimizer

    def get_optimizers(self) -> list[Any]:
        model = self.model  # on JAX, this also writes the training state to the variables
        root = self.optimizer or getattr(model, "optimizer", None)
        if optimizers := find_optimizers(root, self.required_attribute):
            return optimizers
        raise ValueError(
            f"{type(self).__name__} needs a model compiled with {self.required_optimizer}. If the "
            f"model has several optimizers, pass one as `optimizer`. Received: optimizer={root!r}"
        )

    def get_optimizer(self) -> Any:
        optimizer, *others = self.get_optimizers()
        if others:
            raise ValueError(
                f"{type(self).__name__} uses one optimizer, but found "
                f"{[each.name for each in (optimizer, *others)]}. Pass one as `optimizer`."
            )
        return optimizer


class GammaLogger(OptimizerCallback):
    """Logs each epoch's mean adaptive coefficient γ as `"gamma"`, and so into `History`.

    Put it before any callback that should see the value, such as `CSVLogger`. If the logs already
    have that key, as with a logger for each of two optimizers, it uses `"OPTIMIZER_NAME_gamma"`.
    """

    required_attribute = "pop_mean_gamma"
    required_optimizer = "a geodesic optimizer, such as SGeON"

    def on_train_begin(self, logs: Logs = None) -> None:
        for optimizer in self.get_optimizers():
            optimizer.pop_mean_gamma()

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        for optimizer in self.get_optimizers():
            _add_log(logs, optimizer, "gamma", optimizer.pop_mean_gamma())


class LatentLogger(OptimizerCallback):
    """Logs each epoch's count of AdaGeo's steps as `"latent_steps"` and `"latent_accepted"`.

    Its order among the callbacks, and its keys for a second optimizer, are as for `GammaLogger`.
    """

    required_attribute = "latent_steps_taken"
    required_optimizer = "AdaGeo"

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        self._initial_counts = [
            (optimizer, optimizer.latent_steps_taken, optimizer.latent_steps_accepted)
            for optimizer in self.get_optimizers()
        ]

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        for optimizer, taken, accepted in self._initial_counts:
            _add_log(logs, optimizer, "latent_steps", optimizer.latent_steps_taken - taken)
            _add_log(logs, optimizer, "latent_accepted", optimizer.latent_steps_accepted - accepted)


def _add_log(logs: Logs, optimizer: Any, key: str, value: float) -> None:
    if logs is not None:
        logs[f"{optimizer.name}_{key}" if key in logs else key] = value


class WithoutLookahead(OptimizerCallback):
    """Validates, evaluates and predicts at `θ`, and not at a look-ahead or trial point.

    After validation, the model stays at `θ` until the next training batch, so `EarlyStopping` and
    `ModelCheckpoint` keep the weights that were scored. Training is unchanged.
    """

    required_attribute = "install_evaluation_weights"
    required_optimizer = "a geodesic optimizer, such as SGeON, or AdaGeo"

    def __init__(self, optimizer: keras.optimizers.Optimizer | None = None) -> None:
        super().__init__(optimizer)
        self._is_in_epoch = False
        self._needs_restore = False  # at the next training batch
        self._deferred_optimizers: list[Any] = []
        self._swapped_optimizers: list[Any] = []

    def on_train_begin(self, logs: Logs = None) -> None:
        self.get_optimizers()  # rejects another optimizer before the first epoch

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        # A loaded checkpoint can hold evaluation weights too.
        self._is_in_epoch = self._needs_restore = True

    def on_train_batch_begin(self, batch: int, logs: Logs = None) -> None:
        if self._needs_restore:
            for optimizer in self.get_optimizers():
                optimizer.restore_training_weights()
            self._needs_restore = False

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        self._is_in_epoch = False

    def on_test_begin(self, logs: Logs = None) -> None:
        # `SwapEMAWeights` may yet run its own hook, and would swap θ into the EMA's variables.
        optimizers = self.get_optimizers()
        self._deferred_optimizers = [optimizer for optimizer in optimizers if optimizer.use_ema]
        self._swapped_optimizers = []
        self._install_weights([optimizer for optimizer in optimizers if not optimizer.use_ema])

    def on_test_batch_begin(self, batch: int, logs: Logs = None) -> None:
        self._install_weights(self._deferred_optimizers)
        self._deferred_optimizers = []

    def on_test_end(self, logs: Logs = None) -> None:
        if self._is_in_epoch:
            self._needs_restore = True
            return
        for optimizer in self._swapped_optimizers:
            optimizer.restore_training_weights()

    on_predict_begin = on_test_begin
    on_predict_batch_begin = on_test_batch_begin
    on_predict_end = on_test_end

    def _install_weights(self, optimizers: list[Any]) -> None:
        self._swapped_optimizers += [o for o in optimizers if o.install_evaluation_weights()]
