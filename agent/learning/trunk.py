"""All of a network but its heads: convolutions or an eye, and then the dense layers."""

from typing import TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from agent.learning.distinct import DistinctWindows, convolve_distinct
from agent.learning.eye import Eye
from agent.learning.layouts import KERNELS_AND_STRIDES, LAYOUTS, Architecture
from auxreward.manifest import STACK_SHAPE

PIXEL_SCALE = 1 / 255
_CHANGES_AND_NEWEST = torch.tensor([[-8.0, 8, 0, 0], [0, -8, 8, 0], [0, 0, -8, 8], [0, 0, 0, 1.5]])
"""What moves is a few faint pixels. Filters over magnified changes find it in far fewer updates."""

Pixels: TypeAlias = Tensor | DistinctWindows
"""Frame stacks with values from 0 to 255, or their sights, as `Backend.pixels` prepares them."""


class Trunk(nn.Module):
    view: Tensor
    """How the first layer's four channels are made from the four frames."""
    visible: Tensor
    """255 for each pixel that the convolutions see, and 0 for the rest. `Backend.pixels` applies it."""

    def __init__(self, architecture: Architecture, eye: Eye | None = None) -> None:
        super().__init__()
        self.architecture = architecture
        self.layout = layout = LAYOUTS[architecture]
        self.convolutions = []
        channels, side, _ = STACK_SHAPE
        for number, (filters, (kernel, stride)) in enumerate(zip(layout.filters, KERNELS_AND_STRIDES, strict=False), 1):
            self.convolutions.append(nn.Conv2d(channels, filters, kernel, stride))
            self.add_module(f"conv{number}", self.convolutions[-1])
            channels, side = filters, (side - kernel) // stride + 1
        if eye:
            self.add_module(layout.eye, eye.requires_grad_(False))
        self.hidden = nn.Linear(eye.feature_count if eye else channels * side * side, layout.units)
        self.second = nn.Linear(layout.units, layout.second_units) if layout.second_units else None
        self.register_buffer("view", _CHANGES_AND_NEWEST if layout.sees_changes else torch.eye(4), persistent=False)
        self.register_buffer("visible", torch.full(STACK_SHAPE[1:], 255, dtype=torch.uint8), persistent=False)

    @property
    def eye(self) -> Eye | None:
        return getattr(self, self.layout.eye) if self.layout.eye else None

    def copy_trunk(self, donor: "Trunk") -> None:
        trunk = {name: each for name, each in donor.state_dict().items() if not name.startswith(("head.", "value."))}
        self.load_state_dict(trunk, strict=False)
        for own, given in zip(self.buffers(), donor.buffers(), strict=True):
            own.copy_(given)

    def see_only(self, pixels: NDArray[np.bool_]) -> None:
        self.visible.copy_(torch.from_numpy(pixels * np.uint8(255)))

    def frame_filters(self) -> Tensor:
        """The first layer as filters over the frames. Changing them is a hundredth of the work of changing pixels."""
        first = self.convolutions[0].weight
        return torch.einsum("ocyx,cf->ofyx", first, self.view) if self.layout.sees_changes else first

    def forward(self, pixels: Pixels) -> Tensor:
        if eye := self.eye:
            assert isinstance(pixels, Tensor)
            features: Tensor = self.hidden(eye.features(pixels))
        else:
            features = self._convolve(pixels)
        if self.second:
            features = self.second(normalised(features).relu())
        return (normalised(features) if eye else features).relu()

    def _convolve(self, pixels: Pixels) -> Tensor:
        """The first dense layer's values."""
        dtype = pixels.dtype
        weights = [self.frame_filters() * PIXEL_SCALE, *(layer.weight for layer in self.convolutions[1:])]
        weights = [weight.to(dtype) for weight in weights]
        biases = [layer.get_parameter("bias").to(dtype) for layer in self.convolutions]
        if isinstance(pixels, DistinctWindows):
            maps = convolve_distinct(pixels, weights, biases)
        else:
            maps = pixels
            for layer, weight, bias in zip(self.convolutions, weights, biases, strict=True):
                maps = functional.conv2d(maps, weight, bias, layer.stride).relu_()
        # From here on in float32: bfloat16 has steps of 0.5 at a value of 100.
        return functional.linear(maps.flatten(1), self.hidden.weight.to(dtype), self.hidden.bias.to(dtype)).float()


def normalised(features: Tensor) -> Tensor:
    return functional.layer_norm(features, features.shape[1:])


def convolving_parts(trunk: Trunk) -> dict[str, Trunk]:
    """Itself, or the trunk in its eye, by the prefix of the weights' names."""
    parts = ((name, part) for name, part in trunk.named_modules() if isinstance(part, Trunk) and part.convolutions)
    return {f"{name}." if name else "": part for name, part in parts}
