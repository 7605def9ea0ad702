"""Prioritized Double DQN updates, for every method and both phases."""

import copy
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from agent.learning import losses
from agent.learning.adam import Adam
from agent.learning.backend import Backend
from agent.learning.batches import Batches, Sampler
from agent.learning.methods import Learning, ramp
from agent.learning.network import Network
from agent.learning.state import DivergedError, State, restore_tensors, tensor_state
from agent.learning.transitions import Inputs, RewardRule
from agent.learning.trunk import Pixels

_UPDATES_PER_AVERAGING = 20


class UpdateReport(NamedTuple):
    loss: float
    td_error: float
    q_value: float
    demo_share: float


class _Prepared(NamedTuple):
    batches: Batches
    pixels: list[Inputs | Pixels]
    targets: Tensor


class Learner:
    """The next batches and their targets are made beside these batches' updates, which keeps two cores busy.

    `update` starts updates and `finish` takes in the results, so that a GPU can work in between.
    """

    def __init__(
        self, network: Network, sampler: Sampler, settings: Learning, backend: Backend, *, zero_one_reward: bool = False
    ) -> None:
        assert settings.learning_rate and settings.adam_epsilon and settings.huber_delta
        assert settings.final_rate_share is not None
        self._learning_rate, self._final_rate_share = settings.learning_rate, settings.final_rate_share
        self._huber_delta = settings.huber_delta
        self.online = backend.place(network)
        self._target = copy.deepcopy(self.online).requires_grad_(False)
        self._selector = copy.deepcopy(self._target)
        """The online weights, held still while they pick the next actions."""
        self.policy = copy.deepcopy(self._target) if settings.average_over else self.online
        """The network to evaluate and export."""
        self.updates = 0
        self.sampler = sampler
        self._settings = settings
        self._backend = backend
        self._zero_one_reward = zero_one_reward
        self._adam = Adam(self.online, epsilon=settings.adam_epsilon, l2=settings.l2)
        self._targets = backend.bind(self._targets_of)
        self._descend = backend.bind(self._descend_on)
        self._next: _Prepared | None = None
        self._unfinished: list[tuple[Batches, Tensor]] = []

    def update(self, rule: RewardRule, count: int) -> None:
        """Make `count` updates, from one draw."""
        settings = self._settings
        self._move_towards_online(self._selector, 1.0)
        prepared = self._next or self._prepare(rule)
        rows, self._next = self._backend.side_by_side(lambda: self._learn(prepared, count), lambda: self._prepare(rule))
        self._unfinished.append((prepared.batches, rows))
        self.updates += count
        if self.updates % settings.target_every < count:
            self._move_towards_online(self._target, 1.0)
        if settings.average_over and self.updates % _UPDATES_PER_AVERAGING < count:
            # The window grows with the run, so that a short one is not mostly its starting weights.
            window = min(settings.average_over, self.updates / 4)
            self._move_towards_online(self.policy, min(1.0, _UPDATES_PER_AVERAGING / window))

    def finish(self) -> list[UpdateReport]:
        reports: list[UpdateReport] = []
        for batches, on_device in self._unfinished:
            rows = on_device.cpu().numpy()
            if not np.isfinite(rows).all():
                raise DivergedError
            self.sampler.prioritize(batches, rows[:, UpdateReport._fields.index("td_error")])
            means = np.column_stack([rows.mean(axis=2), batches.demonstrated[: len(rows)].mean(axis=1)])
            reports += map(UpdateReport._make, means.tolist())
        self._unfinished.clear()
        return reports

    def drop_next_batches(self) -> None:
        """For when the replay's rewards have changed since they were drawn."""
        self._next = None

    def _prepare(self, rule: RewardRule) -> _Prepared:
        batches, outlook = self.sampler.draw(rule, self.updates)
        return self._with_pixels(batches, self._targets(*outlook))

    def _with_pixels(self, batches: Batches, targets: Tensor) -> _Prepared:
        return _Prepared(
            batches, [self._backend.pixels_ahead(self.online, stacks) for stacks in batches.stacks], targets
        )

    def _learn(self, prepared: _Prepared, count: int) -> Tensor:
        settings, batches = self._settings, prepared.batches
        share = ramp(1.0, self._final_rate_share, self.updates, settings.anneal_updates)
        learning_rate = np.array(self._learning_rate * share, np.float32)
        columns = batches.actions, batches.favoured, batches.imitation, batches.weights, prepared.targets
        each = zip(prepared.pixels[:count], *columns, strict=False)
        return torch.stack([self._descend(*batch, learning_rate) for batch in each])

    @torch.no_grad()
    def _targets_of(self, stacks_t: Tensor, reward_t: Tensor, discount_t: Tensor) -> Tensor:
        pixels_t = self._backend.pixels(self.online, stacks_t.flatten(0, 2))
        selector, value = (network(pixels_t).unflatten(0, reward_t.shape) for network in (self._selector, self._target))
        return losses.double_q_target(reward_t, discount_t, selector, value)

    def _descend_on(
        self,
        stacks_tm1: Pixels,
        a_tm1: Tensor,
        favoured: Tensor,
        imitation: Tensor,
        weights: Tensor,
        targets: Tensor,
        learning_rate: Tensor,
    ) -> Tensor:
        """Returns the loss, the error and the best value of each transition."""
        settings = self._settings
        q_tm1 = self.online(self._backend.pixels(self.online, stacks_tm1))
        if settings.gap_weight:
            targets = targets - settings.gap_weight * losses.action_gap(q_tm1.detach(), a_tm1)[:, None]
        if self._zero_one_reward:
            errors = losses.zero_one_errors(q_tm1, a_tm1, targets[:, 0])
            loss, size = losses.huber(errors, self._huber_delta).mean(1), errors.abs().mean(1)
        else:
            errors = torch.stack([losses.td_error(q_tm1, a_tm1, target) for target in targets.unbind(1)], dim=1)
            loss, size = losses.huber(errors, self._huber_delta).sum(1), errors[:, 0].abs()
        if settings.margin_weight or settings.self_imitation or settings.stall_imitation:
            loss = loss + imitation * losses.large_margin(q_tm1, favoured, settings.margin)
        self._adam.take_gradient((weights * loss).mean())
        self._adam.descend(learning_rate)
        return torch.stack([loss, size, q_tm1.amax(1)]).detach()

    @torch.no_grad()
    def _move_towards_online(self, network: Network, fraction: float) -> None:
        for weight, online in zip(network.parameters(), self.online.parameters(), strict=True):
            if online.requires_grad:
                weight.lerp_(online, fraction)

    def _tensors(self) -> dict[str, Tensor]:
        networks = torch.nn.ModuleDict({"online": self.online, "target": self._target, "policy": self.policy})
        return dict(networks.named_parameters()) | dict(networks.named_buffers()) | self._adam.tensors()

    def get_state(self) -> State:
        ahead = self._next and {"batches": self._next.batches._asdict(), "targets": self._next.targets.cpu().numpy()}
        tensors = tensor_state(self._tensors())
        return {"updates": self.updates, "tensors": tensors, "sampler": self.sampler.get_state(), "next": ahead}

    def set_state(self, state: State) -> None:
        self.updates = state["updates"]
        restore_tensors(self._tensors(), state["tensors"])
        self.sampler.set_state(state["sampler"])
        if saved := state["next"]:
            targets = torch.from_numpy(saved["targets"]).to(self._backend.device)
            self._next = self._with_pixels(Batches(**saved["batches"]), targets)
