"""Many small tensors as a few arrays.

XLA compiles and launches a routine for each array, and torch dispatches each operation on it.
Packed, a deep model costs about as much as a shallow one with the same number of weights.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

from keras import ops

from keras_geodesic.geometry import Tensor, vectors

Shape: TypeAlias = tuple[int, ...]


class Pack(NamedTuple):
    """The tensors with these indices and shapes, end to end in an array of `shape`."""

    members: dict[int, Shape]
    shape: Shape


def flat(members: dict[int, Shape]) -> list[Pack]:
    """A list of one vector with all the members, or an empty list for none."""
    return [Pack(members, (sum(map(math.prod, members.values())),))] if members else []


def by_size(shapes: dict[int, Shape], large: int) -> list[Pack]:
    """Each tensor of at least `large` entries by itself, and then the others together."""
    small = {i: shape for i, shape in shapes.items() if math.prod(shape) < large}
    return [Pack({i: shape}, shape) for i, shape in shapes.items() if i not in small] + flat(small)


def pack(packs: Sequence[Pack], tensors: Mapping[int, Tensor], dtype: str) -> list[Tensor]:
    """An array for each pack. A tensor that is missing counts as zero."""

    def one(members: dict[int, Shape], shape: Shape) -> Tensor:
        parts = [tensors[i] if i in tensors else ops.zeros(s, dtype) for i, s in members.items()]
        return vectors.shaped(parts[0] if len(parts) == 1 else vectors.joined(parts), shape)

    return [one(*each) for each in packs]


def unpack(packs: Sequence[Pack], arrays: Sequence[Tensor]) -> dict[int, Tensor]:
    return {
        i: part
        for (members, _), array in zip(packs, arrays, strict=True)
        for i, part in zip(members, vectors.split(array, list(members.values())), strict=True)
    }
