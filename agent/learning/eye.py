"""A first part of a network that is fitted beforehand and then frozen, so each picture need be seen only once."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from auxreward.manifest import STACK_SHAPE, Frames

Sights: TypeAlias = NDArray[np.float32 | np.float16]


class Eye(nn.Module, ABC):
    """Called on clips of `uint8` frames, it gives a sight for each run of `frames_per_sight` frames."""

    frames_per_sight: ClassVar[int]
    sight_size: ClassVar[int]
    sight_type: ClassVar[type[np.float32 | np.float16]]
    feature_count: int

    @property
    def sights_per_stack(self) -> int:
        return STACK_SHAPE[0] + 1 - self.frames_per_sight

    @abstractmethod
    def features(self, sights: Tensor) -> Tensor:
        """What the dense layers take, from each stack's sights."""

    @torch.no_grad()
    def look(self, clips: Frames) -> Sights:
        sights: Tensor = self(torch.from_numpy(clips).to(next(self.parameters()).device))
        return sights.cpu().numpy().astype(self.sight_type, copy=False)

    def watcher(self) -> Callable[[Frames], Sights]:
        """`look`, for the stacks of games in play."""
        return self.look
