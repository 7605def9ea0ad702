"""A small network that puts points on things in a frame."""

import torch
from torch import Tensor, nn

from auxreward.manifest import STACK_SHAPE

CELL = 4
"""Each cell of 4×4 pixels bids for each point, and says where near itself the point lies."""
SIDE = STACK_SHAPE[1]
CELLS = SIDE // CELL
BRIGHTNESS_SCALE = 1 / 64
FULL_CHANGE = 0.25

_FILTERS = 24
_BID_GAIN = 3


class Pointer(nn.Module):
    centres: Tensor
    gains: Tensor
    """Bids must grow far apart to single out one cell, so they are given a head start."""
    background: Tensor

    def __init__(self, points: int, motion_bid: float) -> None:
        super().__init__()
        self.points = points
        self.shapes = nn.Conv2d(CELL * CELL, _FILTERS, 3, padding=1)
        self.mix = nn.Conv2d(_FILTERS, _FILTERS, 1)
        self.bids = nn.Conv2d(_FILTERS, 3 * points, 1)
        # These tell look-alikes apart, such as two bats.
        self.row_bids = nn.Parameter(torch.zeros(points, CELLS, 1))
        self.column_bids = nn.Parameter(torch.zeros(points, 1, CELLS))
        # Scenery that the demonstrations never showed may look like a ball, but it does not move.
        self.motion_bids = nn.Parameter(torch.full((points, 1, 1), motion_bid))
        gains = torch.tensor([_BID_GAIN, 1.0, 1.0]).repeat_interleave(points).view(-1, 1, 1)
        self.register_buffer("gains", gains, persistent=False)
        self.register_buffer("centres", CELL * torch.arange(CELLS) + (CELL - 1) / 2, persistent=False)
        self.register_buffer("background", torch.zeros(SIDE, SIDE))
        with torch.no_grad():
            for layer in (self.shapes, self.mix):
                nn.init.kaiming_uniform_(layer.weight)
            self.shapes.weight -= self.shapes.weight.mean((1, 2, 3), keepdim=True)
            self.bids.weight[points:] *= 0.1

    def locate(self, clips: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For each frame after a clip's first: each point's chance of being in each cell, x and y, and contrasts."""
        contrasts = (clips - self.background).mul_(BRIGHTNESS_SCALE)
        changes = _cells(contrasts.diff(dim=1).abs_().flatten(0, 1)).amax(1, keepdim=True)
        contrasts = contrasts[:, 1:].flatten(0, 1)
        maps = self.bids(self.mix(self.shapes(_cells(contrasts)).relu_()).relu_())
        maps = (maps.contiguous() * self.gains + self.offsets()).view(-1, 3, self.points, CELLS * CELLS)
        bids = maps[:, 0] + (changes.clamp_(max=FULL_CHANGE) * (self.motion_bids / FULL_CHANGE)).flatten(2)
        chances = bids.softmax(-1)
        return chances.view(-1, self.points, CELLS, CELLS), (chances[:, None] * maps[:, 1:]).sum(-1), contrasts

    def offsets(self) -> Tensor:
        """What is added to the maps of bids, of x and of y."""
        x = self.centres.expand(self.points, CELLS, CELLS)
        return torch.cat([self.row_bids + self.column_bids, x, x.transpose(1, 2)])


def _cells(pictures: Tensor) -> Tensor:
    """With each cell's pixels as channels."""
    return pictures.reshape(-1, CELLS, CELL, CELLS, CELL).transpose(2, 3).flatten(3).permute(0, 3, 1, 2)
