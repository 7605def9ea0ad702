"""An eye that follows the player: sharp nearby and coarse further off. To it a hazard looks the same anywhere."""

import math

import numpy as np
import torch
from torch import Tensor

from agent.learning.eye import Eye
from agent.learning.layouts import LAYOUTS
from agent.learning.pointer import SIDE, Pointer
from agent.learning.trunk import Trunk, normalised
from auxreward.manifest import STACK_SHAPE, Frames

_COLUMNS = (-30, -22, -16, -12, -9, -7, -5, -3, -1, 1, 3, 5, 7, 9, 12, 16, 22, 30)
_ROWS = (-16, -10, -6, -3, 0, 2, 4, 6, 9, 14)
"""Where it looks, in pixels from the player."""
_VIEWS = ((0, 0, 0, 1), (0, 0, -1, 1), (-1, 0, 1, 0))
"""The newest frame, its change, and the change before that."""
_WAVELENGTHS = (2 * SIDE, SIDE / 2, SIDE / 6)
_PARTS_AND_SPREADS = (
    *[(len(_ROWS) * len(_COLUMNS), 0.5)] * len(_VIEWS),
    (4 * len(_WAVELENGTHS), 1.0),
    (LAYOUTS["compact"].second_units, 0.5),
)
_STACKS_PER_LOOK = 256


class Fovea(Eye):
    """A sight is the views around the player, its place as waves, and what a progress network makes of the whole."""

    frames_per_sight = STACK_SHAPE[0]
    sight_size = feature_count = sum(size for size, _ in _PARTS_AND_SPREADS)
    sight_type = np.float16
    columns: Tensor
    rows: Tensor
    views: Tensor
    frequencies: Tensor
    centre: Tensor
    gain: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.pointer = Pointer(1, motion_bid=1.0)
        self.trunk = Trunk("compact")
        frequencies = [2 * math.pi / length for length in _WAVELENGTHS]
        constants = {"columns": _tents(_COLUMNS), "rows": _tents(_ROWS), "views": _VIEWS, "frequencies": frequencies}
        for name, values in constants.items():
            self.register_buffer(name, torch.as_tensor(values, dtype=torch.float32), persistent=False)
        self.register_buffer("centre", torch.zeros(self.sight_size))
        self.register_buffer("gain", torch.full((self.sight_size,), 1 / 128))

    def forward(self, stacks: Tensor) -> Tensor:
        return ((self._parts(stacks) - self.centre) * self.gain)[:, None]

    def features(self, sights: Tensor) -> Tensor:
        return sights[:, 0].float()

    @torch.no_grad()
    def adapt(self, stacks: Frames) -> None:
        """Give each part its spread on these pictures, so that faint games count like bold ones."""
        parts = torch.cat([self._parts(some) for some in torch.split(torch.from_numpy(stacks), _STACKS_PER_LOOK)])
        sizes, spreads = zip(*_PARTS_AND_SPREADS, strict=True)
        variances = torch.split(parts.var(0, correction=0), list(sizes))
        # What never changed here may yet, so it is not magnified without bound.
        gains = [spread / (each + each.mean() + 1e-2).sqrt() for each, spread in zip(variances, spreads, strict=True)]
        self.centre.copy_(parts.mean(0))
        self.gain.copy_(torch.cat(gains))

    def _parts(self, stacks: Tensor) -> Tensor:
        place = self.pointer.locate(stacks[:, -2:])[1]
        pixels = (stacks & self.trunk.visible).float()
        across, down = _weights(self.columns, place[:, 0]), _weights(self.rows, place[:, 1])
        near = (down[:, None] @ pixels).flatten(1, 2) @ across.mT
        views = self.views @ near.view(len(stacks), STACK_SHAPE[0], -1)
        phases = (place * self.frequencies).flatten(1)
        return torch.cat([views.flatten(1), phases.sin(), phases.cos(), normalised(self.trunk(pixels))], dim=1)


def _tents(offsets: tuple[int, ...]) -> Tensor:
    """For each offset: where the player would be if each pixel lay there, and 1 / the distance to its neighbours."""
    sharpness = 1 / np.gradient(offsets)[:, None]
    return torch.from_numpy(np.stack(np.broadcast_arrays(np.arange(SIDE) - np.array(offsets)[:, None], sharpness)))


def _weights(tents: Tensor, place: Tensor) -> Tensor:
    """For each stack and offset, every pixel's share in a mean around it."""
    peaks, sharpness = tents
    return torch.relu(1 - (peaks - place[..., None]).abs() * sharpness).mul_(sharpness)
