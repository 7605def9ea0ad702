"""The networks: DQN's own, a compact one that learns sooner for less, and one over a tracker's points."""

from typing import TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from agent.learning.distinct import DistinctWindows, convolve_distinct
from agent.learning.layouts import KERNELS_AND_STRIDES, LAYOUTS, Architecture
from agent.learning.tracker import FEATURE_LIMIT, SIGHTS_PER_STACK, Tracker, feature_map
from auxreward.manifest import STACK_SHAPE

PIXEL_SCALE = 1 / 255
_MOTION_GAIN = 10
_CHANGES_AND_NEWEST = torch.tensor([[-8.0, 8, 0, 0], [0, -8, 8, 0], [0, 0, -8, 8], [0, 0, 0, 1.5]])
"""What moves is a few faint pixels. Filters over magnified changes find it in far fewer updates."""

Pixels: TypeAlias = Tensor | DistinctWindows
"""Frame stacks with values from 0 to 255, or their sights, as `Backend.pixels` prepares them."""


class Network(nn.Module):
    view: Tensor
    """How the first layer's four channels are made from the four frames."""
    visible: Tensor
    """255 for each pixel that the network sees, and 0 for the rest. `Backend.pixels` applies it."""
    feature_weights: Tensor
    feature_bias: Tensor

    def __init__(self, architecture: Architecture, outputs: int, *, dueling: bool) -> None:
        super().__init__()
        self.architecture = architecture
        self.layout = layout = LAYOUTS[architecture]
        self.dueling = dueling
        self.convolutions = []
        channels, side, _ = STACK_SHAPE
        for number, (filters, (kernel, stride)) in enumerate(zip(layout.filters, KERNELS_AND_STRIDES, strict=False), 1):
            self.convolutions.append(nn.Conv2d(channels, filters, kernel, stride))
            self.add_module(f"conv{number}", self.convolutions[-1])
            channels, side = filters, (side - kernel) // stride + 1
        self.tracker = None if layout.filters else Tracker().requires_grad_(False)
        """It is fitted beforehand and then stays as it is, so that each frame need be tracked only once."""
        if self.tracker:
            for name, tensor in zip(("feature_weights", "feature_bias"), feature_map(), strict=True):
                self.register_buffer(name, tensor, persistent=False)
        self.hidden = nn.Linear(len(self.feature_bias) if self.tracker else channels * side * side, layout.units)
        self.second = nn.Linear(layout.units, layout.second_units) if layout.second_units else None
        self.head = nn.Linear(layout.second_units or layout.units, outputs)
        if dueling:
            self.value = nn.Linear(self.head.in_features, 1)
        for layer in filter(None, (*self.convolutions, self.hidden, self.second)):
            nn.init.kaiming_uniform_(layer.get_parameter("weight"), nonlinearity="relu")
        self.register_buffer("view", _CHANGES_AND_NEWEST if layout.sees_changes else torch.eye(4), persistent=False)
        self.register_buffer("visible", torch.full(STACK_SHAPE[1:], 255, dtype=torch.uint8), persistent=False)
        with torch.no_grad():
            if architecture != "dqn":
                self.head.weight.mul_(0.1)
            else:
                first = self.convolutions[0].weight
                first.add_(first - first.mean(1, keepdim=True), alpha=_MOTION_GAIN)

    def copy_trunk(self, donor: "Network") -> None:
        """Take all but the heads."""
        trunk = {name: each for name, each in donor.state_dict().items() if not name.startswith(("head.", "value."))}
        self.load_state_dict(trunk, strict=False)

    def see_only(self, pixels: NDArray[np.bool_]) -> None:
        self.visible.copy_(torch.from_numpy(pixels * np.uint8(255)))

    def frame_filters(self) -> Tensor:
        """The first layer as filters over the frames. Changing them is a hundredth of the work of changing pixels."""
        first = self.convolutions[0].weight
        return torch.einsum("ocyx,cf->ofyx", first, self.view) if self.layout.sees_changes else first

    def forward(self, pixels: Pixels) -> Tensor:
        if self.tracker:
            assert isinstance(pixels, Tensor)
            places = functional.linear(
                pixels[:, -SIGHTS_PER_STACK:].flatten(1), self.feature_weights, self.feature_bias
            )
            features = self.hidden(places.clamp_(-FEATURE_LIMIT, FEATURE_LIMIT))
        else:
            features = self._convolve(pixels)
        if self.second:
            features = self.second(_normalised(features).relu())
        features = (_normalised(features) if self.tracker else features).relu()
        outputs: Tensor = self.head(features)
        if self.dueling:
            outputs = outputs + (self.value(features) - outputs.mean(1, keepdim=True))
        return outputs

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


def _normalised(features: Tensor) -> Tensor:
    return functional.layer_norm(features, features.shape[1:])


def new_network(architecture: Architecture, outputs: int, *, dueling: bool, seed: int) -> Network:
    torch.manual_seed(seed)
    return Network(architecture, outputs, dueling=dueling)
