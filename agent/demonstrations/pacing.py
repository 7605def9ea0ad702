"""Per-frame series in steps of four frames."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from agent.demonstrations.episode import Actions
from agent.emulator.atari import FRAME_SKIP
from agent.emulator.games import NOOP


def agent_pace_start(actions: Actions, suggested: int | None = None) -> int | None:
    """The idle frames after which the log changes its action only on every fourth frame. None if it never does."""
    changes = np.flatnonzero(np.diff(actions)) + 1
    for noops in [*([suggested] if suggested else []), *range(FRAME_SKIP)]:
        if noops < len(actions) and np.all(actions[:noops] == NOOP) and not np.any((changes - noops) % FRAME_SKIP):
            return noops
    return None


def sum_steps(values: NDArray[Any]) -> NDArray[np.float32]:
    return np.add.reduceat(values.astype(np.float32), np.arange(0, len(values), FRAME_SKIP))


def label_steps(actions: Actions) -> Actions:
    """Each step's commonest action, the earliest on a tie. A tap that no step shows replaces idling or a repeat."""
    steps = np.pad(actions, (0, -len(actions) % FRAME_SKIP), "edge").reshape(-1, FRAME_SKIP)
    votes = (steps[:, :, None] == steps[:, None, :]).sum(axis=2)
    labels: Actions = steps[np.arange(len(steps)), votes.argmax(axis=1)]
    starts = np.flatnonzero(np.diff(actions, prepend=-1))
    for start, end in zip(starts.tolist(), [*starts[1:].tolist(), len(actions)], strict=True):
        step, tap = start // FRAME_SKIP, actions[start]
        if tap == NOOP or tap in labels[step : (end - 1) // FRAME_SKIP + 1]:
            continue
        if labels[step] == NOOP or np.count_nonzero(labels[max(0, step - 1) : step + 2] == labels[step]) > 1:
            labels[step] = tap
    return labels
