"""The DQN convolutional network. With a softmax on its output it is the reward function."""

from typing import TypeAlias

import torch
from torch import Tensor, nn
from torch.nn import functional

from agent.learning.distinct import DistinctWindows, convolve_distinct

PIXEL_SCALE = 1 / 255
HIDDEN_UNITS = 512
_MOTION_GAIN = 10

Pixels: TypeAlias = Tensor | DistinctWindows
"""Frame stacks with values from 0 to 255, as `Backend.pixels` prepares them."""


class Network(nn.Module):
    def __init__(self, actions: int, *, dueling: bool) -> None:
        super().__init__()
        self.actions = actions
        self.dueling = dueling
        self.conv1 = nn.Conv2d(4, 32, 8, stride=4)
        self.conv2 = nn.Conv2d(32, 64, 4, stride=2)
        self.conv3 = nn.Conv2d(64, 64, 3)
        self.hidden = nn.Linear(64 * 7 * 7, HIDDEN_UNITS)
        self.head = nn.Linear(HIDDEN_UNITS, actions)
        if dueling:
            self.value = nn.Linear(HIDDEN_UNITS, 1)
        for weight in (self.conv1.weight, self.conv2.weight, self.conv3.weight, self.hidden.weight):
            nn.init.kaiming_uniform_(weight, nonlinearity="relu")
        # What moves is a few faint pixels. Filters that start out sensitive to change find it in far fewer updates.
        with torch.no_grad():
            self.conv1.weight.add_(self.conv1.weight - self.conv1.weight.mean(1, keepdim=True), alpha=_MOTION_GAIN)

    @property
    def convolutions(self) -> tuple[nn.Conv2d, ...]:
        return self.conv1, self.conv2, self.conv3

    def copy_trunk(self, donor: "Network") -> None:
        for ours, theirs in zip((*self.convolutions, self.hidden), (*donor.convolutions, donor.hidden), strict=True):
            ours.load_state_dict(theirs.state_dict())

    def forward(self, pixels: Pixels) -> Tensor:
        dtype = pixels.dtype
        # Scaling the first layer's weights is a hundredth of the work of scaling the pixels.
        weights = [w.to(dtype) for w in (self.conv1.weight * PIXEL_SCALE, self.conv2.weight, self.conv3.weight)]
        biases = [layer.get_parameter("bias").to(dtype) for layer in self.convolutions]
        if isinstance(pixels, DistinctWindows):
            maps = convolve_distinct(pixels, weights, biases)
        else:
            maps = pixels
            for layer, weight, bias in zip(self.convolutions, weights, biases, strict=True):
                maps = functional.conv2d(maps, weight, bias, layer.stride).relu_()
        features = functional.linear(maps.flatten(1), self.hidden.weight.to(dtype), self.hidden.bias.to(dtype))
        # The heads stay in float32: bfloat16 has steps of 0.5 at a value of 100.
        features = features.relu_().float()
        outputs: Tensor = self.head(features)
        if self.dueling:
            outputs = outputs + (self.value(features) - outputs.mean(1, keepdim=True))
        return outputs


def new_network(actions: int, *, dueling: bool, seed: int) -> Network:
    torch.manual_seed(seed)
    return Network(actions, dueling=dueling)
