"""The updates that teach a pointer, and how one is taught to find the player."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from agent.learning.adam import Adam
from agent.learning.backend import set_up_thread
from agent.learning.pointer import Pointer
from agent.routes.route import Route
from agent.routes.screen import screen_places
from agent.routes.wandering import wander
from auxreward.terminal import progress_bar

_LEARNING_RATE = 1e-2
_WARM_UP_UPDATES = 20
_PAIRS = 24
_FRAMES_PER_UPDATE = 10
_TESTED_PAIRS = 400
_BLUR = 3
_REACH = 4


def teach(pointer: Pointer, updates: int, loss_at: Callable[[float], Tensor]) -> None:
    """`loss_at` takes the share of the updates that is done."""
    set_up_thread(1)
    adam = Adam(pointer.requires_grad_(), epsilon=1e-8, square_decay=0.99)
    with progress_bar() as bar:
        for update in bar.track(range(updates), task_id=bar.add_task("tracker", status="")):
            adam.take_gradient(loss_at(done := update / updates))
            torch.nn.utils.clip_grad_norm_(pointer.parameters(), 1.0)
            adam.descend(_LEARNING_RATE * min(1, (update + 1) / _WARM_UP_UPDATES, 2 * (1 - done)))
    pointer.requires_grad_(False)


def point_at_player(pointer: Pointer, route: Route, updates: int, seed: int) -> float:
    """Teach it from wanderings, labelled from RAM. Returns the share of other pictures in which it finds the player."""
    wanderings = wander(route, _FRAMES_PER_UPDATE * updates, seed)
    places = torch.from_numpy(screen_places(wanderings))
    random, held_out = np.random.default_rng([seed, 4]), wanderings.held_out
    pointer.background.fill_(float(wanderings.frames.mean()))

    def locate(among: NDArray[np.bool_], count: int) -> tuple[Tensor, Tensor, Tensor]:
        chosen = random.choice(np.flatnonzero(among), count)
        chances, points, _ = pointer.locate(torch.from_numpy(wanderings.stacks(chosen)[:, -2:]))
        return chances[:, 0], places[chosen], ((points[..., 0] - places[chosen]) ** 2).sum(1)

    def loss_at(done: float) -> Tensor:
        chances, wanted, square_misses = locate(~held_out, _PAIRS)
        across, down = torch.exp(-((pointer.centres - wanted[..., None]) ** 2) / (2 * _BLUR**2)).unbind(1)
        hits = down[:, None] @ chances @ across[..., None]
        # First find the cell, and only then be exact.
        return -torch.log(hits + 1e-6).mean() + min(1, 3 * done) * torch.log1p(square_misses).mean()

    teach(pointer, updates, loss_at)
    return float((locate(held_out, _TESTED_PAIRS)[2] <= _REACH**2).float().mean())
