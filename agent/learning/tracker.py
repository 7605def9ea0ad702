"""A small network that finds the few things that move in a frame, so that a Q-network can learn from their places."""

from typing import TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from auxreward.manifest import STACK_SHAPE, Frames

POINTS = 4
CELL = 4
"""Each cell of 4×4 pixels bids for each point, and says where near itself the point lies."""
SIDE = STACK_SHAPE[1]
CELLS = SIDE // CELL
SCENE_CELL = 14
SIGHT_SIZE = 2 * POINTS + (SIDE // SCENE_CELL) ** 2
BRIGHTNESS_SCALE = 1 / 64
FULL_CHANGE = 0.25
SIGHTS_PER_STACK = STACK_SHAPE[0] - 1
"""The oldest frame only shows what has changed in the next."""
FEATURE_LIMIT = 3.0
"""A point that is lost for a moment leaps across the screen, which would drown the rest."""

_FILTERS = 24
_FIRST_MOTION_BID = 8.0
_POSITION_SCALE = 1 / 24
_MOTION_GAIN = 5
_SCENE_GAIN = 0.1

Sights: TypeAlias = NDArray[np.float32]
"""For each frame: the points' x, their y, and the brightness of a coarse grid, which shows what lasts."""


class Tracker(nn.Module):
    centres: Tensor
    background: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.shapes = nn.Conv2d(CELL * CELL, _FILTERS, 3, padding=1)
        self.mix = nn.Conv2d(_FILTERS, _FILTERS, 1)
        self.bids = nn.Conv2d(_FILTERS, 3 * POINTS, 1)
        # These tell look-alikes apart, such as two bats.
        self.row_bids = nn.Parameter(torch.zeros(POINTS, CELLS, 1))
        self.column_bids = nn.Parameter(torch.zeros(POINTS, 1, CELLS))
        # Scenery that the demonstrations never showed may look like a ball, but it does not move.
        self.motion_bids = nn.Parameter(torch.full((POINTS, 1, 1), _FIRST_MOTION_BID))
        self.register_buffer("centres", CELL * torch.arange(CELLS) + (CELL - 1) / 2, persistent=False)
        self.register_buffer("background", torch.zeros(SIDE, SIDE))
        with torch.no_grad():
            for layer in (self.shapes, self.mix):
                nn.init.kaiming_uniform_(layer.weight)
            self.shapes.weight -= self.shapes.weight.mean((1, 2, 3), keepdim=True)
            self.bids.weight[POINTS:] *= 0.1

    def forward(self, clips: Tensor) -> Tensor:
        """For clips of `uint8` frames, the sights of all but the first frame."""
        _, points, contrasts = self.locate(clips)
        scene = functional.avg_pool2d(contrasts, SCENE_CELL)
        return torch.cat([points.flatten(1), scene.flatten(1)], dim=1).view(len(clips), -1, SIGHT_SIZE)

    @torch.no_grad()
    def look(self, clips: Frames) -> Sights:
        return self.forward(torch.from_numpy(clips).to(self.centres.device)).cpu().numpy()

    def locate(self, clips: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For each such frame: each point's chance of being in each cell, the points' x and y, and its contrasts."""
        contrasts = (clips - self.background).mul_(BRIGHTNESS_SCALE)
        changes = _cells(contrasts.diff(dim=1).abs_().flatten(0, 1)).amax(1, keepdim=True)
        contrasts = contrasts[:, 1:].flatten(0, 1)
        maps = self.bids(self.mix(self.shapes(_cells(contrasts)).relu_()).relu_())
        maps = (maps.contiguous() * self.gains() + self.offsets()).view(-1, 3, POINTS, CELLS * CELLS)
        bids = maps[:, 0] + (changes.clamp_(max=FULL_CHANGE) * (self.motion_bids / FULL_CHANGE)).flatten(2)
        chances = bids.softmax(-1)
        return chances.view(-1, POINTS, CELLS, CELLS), (chances[:, None] * maps[:, 1:]).sum(-1), contrasts

    def gains(self) -> Tensor:
        """Bids must grow far apart to single out one cell, so they are given a head start."""
        gains = self.centres.new_ones(3 * POINTS, 1, 1)
        gains[:POINTS] = 3
        return gains

    def offsets(self) -> Tensor:
        """What is added to the maps of bids, of x and of y."""
        x = self.centres.expand(POINTS, CELLS, CELLS)
        return torch.cat([self.row_bids + self.column_bids, x, x.transpose(1, 2)])


class Watcher:
    """Tracks the stacks of games in play, which share three of their four frames with the call before."""

    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker
        self._known: dict[bytes, Sights] = {}

    def look(self, stacks: Frames) -> Sights:
        pairs = [stack[first : first + 2] for stack in stacks for first in range(SIGHTS_PER_STACK)]
        keys = [pair.tobytes() for pair in pairs]
        if new := {key: pair for key, pair in zip(keys, pairs, strict=True) if key not in self._known}:
            self._known |= zip(new, self._tracker.look(np.stack(list(new.values()))), strict=True)
        self._known = {key: self._known[key] for key in keys}
        return np.stack([self._known[key] for key in keys]).reshape(len(stacks), -1, SIGHT_SIZE)


def feature_map() -> tuple[Tensor, Tensor]:
    """The weights and bias that turn a stack's sights into the newest places, each step's motion, and the scene."""
    places, scene = torch.eye(SIGHT_SIZE).tensor_split([2 * POINTS])
    frames = torch.eye(SIGHTS_PER_STACK)
    newest_and_steps = torch.cat([frames[-1:], _MOTION_GAIN * frames.diff(dim=0)])
    weights = torch.cat(
        [torch.kron(newest_and_steps, _POSITION_SCALE * places), torch.kron(frames[-1:], _SCENE_GAIN * scene)]
    )
    bias = torch.zeros(len(weights))
    bias[: 2 * POINTS] = -_POSITION_SCALE * SIDE / 2
    return weights, bias


def _cells(pictures: Tensor) -> Tensor:
    """With each cell's pixels as channels."""
    return pictures.reshape(-1, CELLS, CELL, CELLS, CELL).transpose(2, 3).flatten(3).permute(0, 3, 1, 2)
