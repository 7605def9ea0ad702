"""An eye that finds the few things that move in a frame, so that a Q-network can learn from their places."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from agent.learning.eye import Eye, Sights
from agent.learning.pointer import SIDE, Pointer
from auxreward.manifest import Frames

POINTS = 4
SCENE_CELL = 14
FEATURE_LIMIT = 3.0
"""A point that is lost for a moment leaps across the screen, which would drown the rest."""

_FIRST_MOTION_BID = 8.0
_POSITION_SCALE = 1 / 24
_MOTION_GAIN = 5
_SCENE_GAIN = 0.1


class Tracker(Pointer, Eye):
    """A sight is the points' x, their y, and the brightness of a coarse grid, which shows what lasts."""

    frames_per_sight = 2
    sight_size = 2 * POINTS + (SIDE // SCENE_CELL) ** 2
    sight_type = np.float32
    feature_weights: Tensor
    feature_bias: Tensor

    def __init__(self) -> None:
        super().__init__(POINTS, _FIRST_MOTION_BID)
        places, scene = torch.eye(self.sight_size).tensor_split([2 * POINTS])
        frames = torch.eye(self.sights_per_stack)
        newest_and_steps = torch.cat([frames[-1:], _MOTION_GAIN * frames.diff(dim=0)])
        weights = torch.cat(
            [torch.kron(newest_and_steps, _POSITION_SCALE * places), torch.kron(frames[-1:], _SCENE_GAIN * scene)]
        )
        self.feature_count = len(weights)
        self.register_buffer("feature_weights", weights, persistent=False)
        self.register_buffer("feature_bias", torch.zeros(len(weights)), persistent=False)
        self.feature_bias[: 2 * POINTS] = -_POSITION_SCALE * SIDE / 2

    def forward(self, clips: Tensor) -> Tensor:
        _, points, contrasts = self.locate(clips)
        scene = functional.avg_pool2d(contrasts, SCENE_CELL)
        return torch.cat([points.flatten(1), scene.flatten(1)], dim=1).view(len(clips), -1, self.sight_size)

    def features(self, sights: Tensor) -> Tensor:
        """The newest places, each step's motion, and the scene."""
        places = functional.linear(sights.flatten(1), self.feature_weights, self.feature_bias)
        return places.clamp_(-FEATURE_LIMIT, FEATURE_LIMIT)

    def watcher(self) -> Callable[[Frames], Sights]:
        """Each stack shares three of its four frames with the call before."""
        known: dict[bytes, Sights] = {}

        def look(stacks: Frames) -> Sights:
            nonlocal known
            pairs = [stack[first : first + 2] for stack in stacks for first in range(self.sights_per_stack)]
            keys = [pair.tobytes() for pair in pairs]
            if new := {key: pair for key, pair in zip(keys, pairs, strict=True) if key not in known}:
                known |= zip(new, self.look(np.stack(list(new.values()))), strict=True)
            known = {key: known[key] for key in keys}
            return np.stack([known[key] for key in keys]).reshape(len(stacks), -1, self.sight_size)

        return look
