"""A model's weights as `whitening` takes them, and its running means as they are saved.

The saved means have a part for each kernel and table, in the model's order. A table's part is
that of its transpose, of which it uses only the columns' mean squares.
"""

from collections import defaultdict
from typing import Any

from keras import ops

from keras_geodesic.geometry import Tensor, packs, vectors
from keras_geodesic.geometry.kernels import as_kernel, is_table
from keras_geodesic.geometry.packs import Pack, Shape
from keras_geodesic.geometry.whitening import Parts, Sketch

MOST_STACKED = 2**17
"""A kernel with more entries stays out of stacks, where copying it would cost too much."""


class Layout:
    def __init__(self, weights: dict[int, tuple[str, Shape]], rank: int) -> None:
        """`weights` has each one's name and shape, by its index."""
        stacks: dict[Any, dict[int, Shape]] = defaultdict(dict)
        tables, loose = [], {}
        self.sizes: dict[int, tuple[int, int, int]] = {}
        """The height, width and rank of each part of the saved means."""
        for i, (name, shape) in weights.items():
            if (kernel := as_kernel(name, shape)) is None:
                loose[i] = shape
                continue
            n, m = kernel
            if is_table(name, shape):
                tables.append(Pack({i: shape}, (n, m)))
                n, m = m, n
            else:
                stacks[n, m, i if n * m > MOST_STACKED else None][i] = shape
            # With few outputs, a full rank would outweigh the kernel many times.
            self.sizes[i] = n, m, min(rank, n, 8 * m)
        self.loose = packs.flat(loose)
        stacked = [Pack(members, (len(members), n, m)) for (n, m, _), members in stacks.items()]
        self.parts = Parts(stacked, tables, self.loose)

        self._stacked = [i for pack in stacked for i in pack.members]
        self._tables = [i for pack in tables for i in pack.members]
        self._bases = []
        for members, (depth, n, _) in stacked:
            shapes: dict[int, Shape] = {i: (n, self.sizes[i][2]) for i in members}
            self._bases.append(Pack(shapes, (depth, *shapes[min(members)])))

    def read(self, sketches: list[Sketch], loose: list[Tensor]) -> Parts:
        means = Parts([], [], loose)
        for sketch in sketches:
            bases, *others = self._by_index(sketch, list(self.sizes))
            means.tables.extend(others[-1][i] for i in self._tables)
            if self._stacked:
                stacks = packs.pack(self._bases, bases, sketch.rows.dtype)
                means.kernels.append(self._joined(stacks, others, self._stacked))
        return means

    def write(self, means: Parts, sketches: list[Sketch]) -> tuple[list[Sketch], list[Tensor]]:
        """The inverse of `read`. What that left out comes from `sketches`."""
        if not sketches:
            return [], means.loose
        saved = self._by_index(sketches[0], list(self.sizes))
        saved[-1].update(zip(self._tables, means.tables, strict=True))
        for sketch in means.kernels:
            bases = list(packs.unpack(self._bases, sketch.bases).values())
            changed = self._by_index(sketch._replace(bases=bases), self._stacked)
            saved = [old | new for old, new in zip(saved, changed, strict=True)]
        return [self._joined(list(saved[0].values()), saved[1:], list(self.sizes))], means.loose

    def _by_index(self, sketch: Sketch, order: list[int]) -> list[dict[int, Tensor]]:
        heights, widths = ([(self.sizes[i][axis],) for i in order] for axis in (0, 1))
        fields = (
            sketch.bases,
            vectors.split(sketch.energies, [(1, sketch.energies.shape[1])] * len(order)),
            vectors.split(sketch.rows, heights),
            vectors.split(sketch.columns, widths),
        )
        return [dict(zip(order, field, strict=True)) for field in fields]

    @staticmethod
    def _joined(bases: list[Tensor], others: list[dict[int, Tensor]], order: list[int]) -> Sketch:
        return Sketch(bases, *(ops.concatenate([field[i] for i in order]) for field in others))
