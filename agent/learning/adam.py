"""Fused Adam through torch's functional API, since building `torch.optim.Adam` spends a second on imports."""

from typing import cast

import torch
from torch import Tensor, nn
from torch.optim.adam import adam


class Adam:
    def __init__(self, network: nn.Module, *, epsilon: float, l2: float = 0.0, square_decay: float = 0.999) -> None:
        trained = {name: weight for name, weight in network.named_parameters() if weight.requires_grad}
        self._names = list(trained)
        self._weights: list[Tensor] = list(trained.values())
        self._square_decay = square_decay
        self._epsilon = epsilon
        self._l2 = l2
        self._means = [torch.zeros_like(weight) for weight in self._weights]
        self._squares = [torch.zeros_like(weight) for weight in self._weights]
        self._counts = [torch.zeros((), device=weight.device) for weight in self._weights]

    def take_gradient(self, loss: Tensor) -> None:
        # The fused kernel pairs values by memory order; `backward` lays each gradient out as its weight is.
        for weight in self._weights:
            weight.grad = None
        torch.autograd.backward(loss)

    def descend(self, learning_rate: float | Tensor) -> None:
        with torch.no_grad():
            adam(
                self._weights,
                [cast(Tensor, weight.grad) for weight in self._weights],
                self._means,
                self._squares,
                [],
                self._counts,
                fused=True,
                amsgrad=False,
                beta1=0.9,
                beta2=self._square_decay,
                lr=learning_rate,
                weight_decay=self._l2,
                eps=self._epsilon,
                maximize=False,
            )

    def tensors(self) -> dict[str, Tensor]:
        groups = {"mean": self._means, "square": self._squares, "count": self._counts}
        return {
            f"adam.{group}.{name}": tensor
            for group, tensors in groups.items()
            for name, tensor in zip(self._names, tensors, strict=True)
        }
