"""Prioritized Double DQN updates, for every method and both phases."""

import copy
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from agent.learning import losses
from agent.learning.adam import Adam
from agent.learning.backend import Backend
from agent.learning.batches import Batch, Sampler
from agent.learning.methods import Learning
from agent.learning.network import Network, Pixels
from agent.learning.state import DivergedError, State, restore_tensors, tensor_state
from agent.learning.transitions import RewardRule
from auxreward.manifest import Frames

_UPDATES_PER_AVERAGING = 10


class UpdateReport(NamedTuple):
    loss: float
    td_error: float
    q_value: float
    demo_share: float


class _Prepared(NamedTuple):
    batch: Batch
    pixels: Frames | Pixels
    targets: Tensor


class Learner:
    """The next batch and its targets are made beside this batch's gradient, which keeps two cores evenly busy.

    `update` starts an update and `finish` takes in the results, so that a GPU can work in between.
    """

    def __init__(
        self, network: Network, sampler: Sampler, settings: Learning, backend: Backend, *, zero_one_reward: bool = False
    ) -> None:
        self.online = backend.place(network)
        self._target = copy.deepcopy(self.online).requires_grad_(False)
        self.policy = copy.deepcopy(self._target) if settings.average_over else self.online
        """The network to evaluate and export."""
        self.updates = 0
        self.sampler = sampler
        self._settings = settings
        self._backend = backend
        self._zero_one_reward = zero_one_reward
        self._adam = Adam(self.online, epsilon=settings.adam_epsilon, l2=settings.l2)
        self._targets = backend.bind(self._targets_of)
        self._gradient = backend.bind(self._gradient_of)
        self._descend = backend.bind(lambda: self._adam.descend(settings.learning_rate))
        self._next: _Prepared | None = None
        self._unfinished: list[tuple[Batch, Tensor]] = []

    def update(self, rule: RewardRule) -> None:
        batch, pixels, targets = self._next or self._prepare(rule)
        rows, self._next = self._backend.side_by_side(
            lambda: self._gradient(pixels, batch.actions, batch.demonstrated, batch.weights, targets),
            lambda: self._prepare(rule),
        )
        self._descend()
        self._unfinished.append((batch, rows))
        self.updates += 1
        if self.updates % self._settings.target_every == 0:
            self._move_towards_online(self._target, 1.0)
        if self.policy is not self.online and self.updates % _UPDATES_PER_AVERAGING == 0:
            # The window grows with the run, so that a short one is not mostly its starting weights.
            window = min(self._settings.average_over, self.updates / 4)
            self._move_towards_online(self.policy, min(1.0, _UPDATES_PER_AVERAGING / window))

    def finish(self) -> list[UpdateReport]:
        reports = []
        for batch, on_device in self._unfinished:
            rows = on_device.cpu().numpy()
            if not np.isfinite(rows).all():
                raise DivergedError
            self.sampler.prioritize(batch, rows[UpdateReport._fields.index("td_error")])
            reports.append(UpdateReport(*rows.mean(axis=1).tolist()))
        self._unfinished.clear()
        return reports

    def drop_next_batch(self) -> None:
        """For when the replay's rewards have changed since it was drawn."""
        self._next = None

    def _prepare(self, rule: RewardRule) -> _Prepared:
        batch, outlook = self.sampler.draw(rule, self.updates)
        return _Prepared(batch, self._backend.pixels_ahead(batch.stacks), self._targets(*outlook))

    @torch.no_grad()
    def _targets_of(self, stacks_t: Tensor, reward_t: Tensor, discount_t: Tensor) -> Tensor:
        pixels_t = self._backend.pixels(stacks_t.flatten(0, 1))
        selector, value = (network(pixels_t).unflatten(0, reward_t.shape) for network in (self.online, self._target))
        return losses.double_q_target(reward_t, discount_t, selector, value)

    def _gradient_of(
        self, stacks_tm1: Pixels, a_tm1: Tensor, demonstrated: Tensor, weights: Tensor, targets: Tensor
    ) -> Tensor:
        """Returns a row for each field of `UpdateReport`, with a value for each transition."""
        settings = self._settings
        q_tm1 = self.online(self._backend.pixels(stacks_tm1))
        if self._zero_one_reward:
            errors = losses.zero_one_errors(q_tm1, a_tm1, targets[:, 0])
            loss, size = losses.huber(errors).mean(1), errors.abs().mean(1)
        else:
            errors = torch.stack([losses.td_error(q_tm1, a_tm1, target) for target in targets.unbind(1)], dim=1)
            loss, size = losses.huber(errors).sum(1), errors[:, 0].abs()
        if settings.margin_weight:
            loss = loss + settings.margin_weight * demonstrated * losses.large_margin(q_tm1, a_tm1, settings.margin)
        self._adam.take_gradient((weights * loss).mean())
        return torch.stack([loss, size, q_tm1.amax(1), demonstrated.float()]).detach()

    @torch.no_grad()
    def _move_towards_online(self, network: Network, fraction: float) -> None:
        for weight, online in zip(network.parameters(), self.online.parameters(), strict=True):
            weight.lerp_(online, fraction)

    def _tensors(self) -> dict[str, Tensor]:
        networks = torch.nn.ModuleDict({"online": self.online, "target": self._target, "policy": self.policy})
        return dict(networks.named_parameters()) | self._adam.tensors()

    def get_state(self) -> State:
        return {
            "updates": self.updates,
            "tensors": tensor_state(self._tensors()),
            "sampler": self.sampler.get_state(),
            "next": self._next and {"batch": self._next.batch._asdict(), "targets": self._next.targets.cpu().numpy()},
        }

    def set_state(self, state: State) -> None:
        self.updates = state["updates"]
        restore_tensors(self._tensors(), state["tensors"])
        self.sampler.set_state(state["sampler"])
        if saved := state["next"]:
            batch, targets = Batch(**saved["batch"]), torch.from_numpy(saved["targets"]).to(self._backend.device)
            self._next = _Prepared(batch, self._backend.pixels_ahead(batch.stacks), targets)
