"""Draw indices in proportion to their weights."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Slots: TypeAlias = NDArray[np.int64]

# Wide nodes make a shallow tree, and each level costs a few NumPy calls.
_FANOUT = 32


class SumTree:
    def __init__(self, size: int) -> None:
        self._levels: list[NDArray[np.float64]] = []
        nodes = size
        while not self._levels or nodes > 1:
            nodes = -(-nodes // _FANOUT)
            self._levels.append(np.zeros(nodes * _FANOUT))
        self.weights = self._levels[0][:size]
        """For reading only."""

    @property
    def total(self) -> float:
        return float(self._levels[-1].sum())

    def set(self, indices: Slots, weights: NDArray[np.float64] | float) -> None:
        self.weights[indices] = weights
        for children, parents in zip(self._levels, self._levels[1:], strict=False):
            # Summed afresh, so that rounding errors cannot pile up.
            indices = np.unique(indices // _FANOUT)
            parents[indices] = children.reshape(-1, _FANOUT)[indices].sum(axis=1)

    def find(self, fractions: NDArray[np.float64]) -> Slots:
        """The index that lies each fraction of the way along the total. Never one of weight 0."""
        remaining = fractions * self.total
        nodes = np.zeros(len(fractions), np.int64)
        rows = np.arange(len(fractions))
        for level in reversed(self._levels):
            running = level.reshape(-1, _FANOUT)[nodes].cumsum(axis=1)
            last_with_weight = running.argmax(axis=1)
            child = np.minimum((running <= remaining[:, None]).sum(axis=1), last_with_weight)
            remaining = remaining - np.where(child > 0, running[rows, child - 1], 0.0)
            nodes = nodes * _FANOUT + child
        return nodes
