"""The networks: DQN's own, a compact one that learns sooner for less, and two that learn from what an eye sees."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from agent.learning.eye import Eye
from agent.learning.fovea import Fovea
from agent.learning.layouts import Architecture
from agent.learning.tracker import Tracker
from agent.learning.trunk import Pixels, Trunk

_MOTION_GAIN = 10
_EYES: dict[Architecture, Callable[[], Eye]] = {"points": Tracker, "fovea": Fovea}


class Network(Trunk):
    def __init__(self, architecture: Architecture, outputs: int, *, dueling: bool) -> None:
        super().__init__(architecture, _EYES[architecture]() if architecture in _EYES else None)
        self.dueling = dueling
        self.head = nn.Linear(self.layout.second_units or self.layout.units, outputs)
        if dueling:
            self.value = nn.Linear(self.head.in_features, 1)
        for layer in filter(None, (*self.convolutions, self.hidden, self.second)):
            nn.init.kaiming_uniform_(layer.get_parameter("weight"), nonlinearity="relu")
        with torch.no_grad():
            if architecture != "dqn":
                self.head.weight.mul_(0.1)
            else:
                first = self.convolutions[0].weight
                first.add_(first - first.mean(1, keepdim=True), alpha=_MOTION_GAIN)

    def forward(self, pixels: Pixels) -> Tensor:
        features = super().forward(pixels)
        outputs: Tensor = self.head(features)
        if self.dueling:
            outputs = outputs + (self.value(features) - outputs.mean(1, keepdim=True))
        return outputs


def new_network(architecture: Architecture, outputs: int, *, dueling: bool, seed: int) -> Network:
    torch.manual_seed(seed)
    return Network(architecture, outputs, dueling=dueling)
