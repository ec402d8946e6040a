"""Migrates the config and the variables of an optimizer that an earlier release saved."""

from collections.abc import Mapping
from typing import Any, Self

import keras
from keras.optimizers import schedules

from keras_geodesic.geometry import Tensor

FORMAT_VERSION = 3
VERSION_KEY = "format_version"
"""The config's key for `FORMAT_VERSION`. Formats 1 and 2 do not have it."""


@keras.saving.register_keras_serializable("keras_geodesic")
class UpdateCountSchedule(schedules.LearningRateSchedule):
    """Evaluates `schedule` at the count of updates, where Keras passes the count of batches."""

    def __init__(self, schedule: schedules.LearningRateSchedule, batches_per_update: int) -> None:
        self.schedule, self.batches_per_update = schedule, batches_per_update

    def __call__(self, step: Tensor) -> Tensor:
        return self.schedule(keras.ops.floor_divide(step, self.batches_per_update))

    def get_config(self) -> dict[str, Any]:
        schedule = schedules.serialize(self.schedule)
        return {"schedule": schedule, "batches_per_update": self.batches_per_update}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(schedules.deserialize(config["schedule"]), config["batches_per_update"])


def split_version(config: dict[str, Any]) -> tuple[int, dict[str, Any]]:
    """The config's format version, and the constructor's arguments."""
    arguments = dict(config)
    version = arguments.pop(VERSION_KEY, 2)
    if version > FORMAT_VERSION:
        raise ValueError(
            f"The optimizer was saved with {VERSION_KEY}={version}, but this release of "
            f"keras_geodesic reads versions up to {FORMAT_VERSION}. Upgrade the package."
        )
    return version, arguments


def migrate_schedule(learning_rate: Any, version: int, accumulation_steps: int | None) -> Any:
    """Before format 3, a schedule counted updates, and not accumulated batches."""
    is_schedule = isinstance(learning_rate, schedules.LearningRateSchedule)
    if version < 3 and is_schedule and accumulation_steps:
        return UpdateCountSchedule(learning_rate, accumulation_steps)
    return learning_rate


def remove_duplicate_averages(
    store: Mapping[str, Any], own_count: int, average_count: int, expected_count: int
) -> Mapping[str, Any]:
    """Before format 3, `AdaGeo` stored the wrapped optimizer's EMA after its own variables too."""
    values = [store[str(index)] for index in range(len(store))]
    if len(values) == expected_count + average_count:
        del values[own_count : own_count + average_count]
    return {str(index): value for index, value in enumerate(values)}
