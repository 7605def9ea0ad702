"""The paper's reward function: a network fitted by cross-entropy to the demonstrator's action."""

import numpy as np
import torch
from torch import Tensor

from agent.learning import losses
from agent.learning.adam import Adam
from agent.learning.backend import Backend
from agent.learning.batches import random_shift
from agent.learning.network import new_network
from agent.learning.state import DivergedError, State, restore_tensors, tensor_state
from agent.learning.sum_tree import Slots
from agent.learning.transitions import Transitions

_PREDICTION_BATCH = 256


class Classifier:
    """Learns from the given slots of a table, and from no others."""

    def __init__(
        self, table: Transitions, slots: Slots, backend: Backend, *, batch_size: int, shift: int, seed: int
    ) -> None:
        self.network = backend.place(new_network(table.served.shape[1], dueling=False, seed=seed))
        self._table = table
        self._slots = slots
        self._backend = backend
        self._batch_size = batch_size
        self._shift = shift
        self._random = np.random.default_rng(seed)
        self._adam = Adam(self.network, epsilon=1e-5)
        self._descend = backend.bind(self._descend_on)

    def update(self, learning_rates: list[float]) -> float:
        """One update for each learning rate. Returns the mean loss."""
        batch_losses = []
        for learning_rate in learning_rates:
            slots = self._random.choice(self._slots, self._batch_size)
            stacks = random_shift(self._table.stacks(slots), self._shift, self._random)
            batch_losses.append(self._descend(stacks, self._table.actions[slots], np.array(learning_rate, np.float32)))
        loss = float(torch.stack(batch_losses).mean())
        if not np.isfinite(loss):
            raise DivergedError
        return loss

    def best_actions(self, slots: Slots) -> Slots:
        predict = self._backend.predictor(self.network)
        parts = np.split(slots, range(_PREDICTION_BATCH, len(slots), _PREDICTION_BATCH))
        return np.concatenate([predict(self._table.stacks(part)).argmax(axis=1) for part in parts])

    def _descend_on(self, stacks: Tensor, actions: Tensor, learning_rate: Tensor) -> Tensor:
        loss = losses.cross_entropy(self.network(self._backend.pixels(stacks)), actions).mean()
        self._adam.take_gradient(loss)
        self._adam.descend(learning_rate)
        return loss.detach()

    def _tensors(self) -> dict[str, Tensor]:
        return dict(self.network.named_parameters()) | self._adam.tensors()

    def get_state(self) -> State:
        return {"tensors": tensor_state(self._tensors()), "random": self._random.bit_generator.state}

    def set_state(self, state: State) -> None:
        restore_tensors(self._tensors(), state["tensors"])
        self._random.bit_generator.state = state["random"]
