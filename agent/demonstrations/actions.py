"""Which actions a model gets, and what becomes of the others."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from agent.emulator.games import ACTION_NAMES, action_ids, minimal_actions, waits_for_fire
from auxreward.errors import AuxRewardError

RARE_SHARE = 0.002


def _stick(name: str) -> tuple[int, int, int]:
    return ("RIGHT" in name) - ("LEFT" in name), ("UP" in name) - ("DOWN" in name), int("FIRE" in name)


_STICKS = np.array([_stick(name) for name in ACTION_NAMES])
# The weights break ties: the button is given up first, and sideways movement last.
ACTION_DISTANCE: NDArray[np.float64] = np.abs(_STICKS[:, None] - _STICKS[None]) @ np.array([1.2, 1.1, 1.0])


def action_of_stick(right: int, up: int, fire: bool) -> int:
    """The action for a joystick position, with each axis at -1, 0 or 1."""
    return [_stick(name) for name in ACTION_NAMES].index((right, up, int(fire)))


def opposite(action: int) -> int:
    right, up, fire = _stick(ACTION_NAMES[action])
    return action_of_stick(-right, -up, bool(fire))


def nearest_columns(actions: Sequence[str]) -> NDArray[np.int64]:
    """For each of ALE's 18 actions, the index in `actions` of the nearest one."""
    return np.asarray(ACTION_DISTANCE[:, action_ids(actions)].argmin(axis=1), np.int64)


def count_actions(ids: NDArray[np.uint8]) -> dict[str, int]:
    return {ACTION_NAMES[action]: int(count) for action, count in enumerate(np.bincount(ids)) if count}


def total_counts(counts: Iterable[Mapping[str, int]]) -> dict[str, int]:
    total: Counter[str] = Counter()
    for count in counts:
        total.update(count)
    return {name: total[name] for name in ACTION_NAMES if total[name]}


def used_actions(game: str, counts: Mapping[str, int]) -> tuple[str, ...]:
    """The game's actions that the demonstrator really uses, with NOOP, and FIRE if the game waits for it."""
    minimal = minimal_actions(game)
    columns = nearest_columns(minimal)
    uses: Counter[str] = Counter()
    for name, count in counts.items():
        uses[minimal[columns[ACTION_NAMES.index(name)]]] += count
    kept = {"NOOP"} | {name for name, count in uses.items() if count >= RARE_SHARE * uses.total()}
    if "FIRE" not in kept and waits_for_fire(game):
        kept.add("FIRE")
    return tuple(name for name in ACTION_NAMES if name in kept)


def choose_actions(choice: str, game: str, counts: Mapping[str, int]) -> tuple[str, ...]:
    """The action set for `used`, `minimal`, `full` or a comma-separated list of names, whose order is kept."""
    match choice.strip().lower():
        case "used":
            return used_actions(game, counts)
        case "minimal":
            return minimal_actions(game)
        case "full":
            return ACTION_NAMES
    names = tuple(choice.upper().replace(",", " ").split())
    action_ids(names)
    if len(set(names)) != len(names) or len(names) < 2:
        raise AuxRewardError(
            f"{choice!r} is no action set. Give used, minimal, full, or two or more different names, as in NOOP,FIRE."
        )
    return names


def describe_mapping(counts: Mapping[str, int], actions: Sequence[str]) -> str | None:
    """A sentence on the demonstrated actions that `actions` lacks, if there are any."""
    columns, total = nearest_columns(actions), sum(counts.values())
    moves = [
        f"{name} to {actions[columns[ACTION_NAMES.index(name)]]} ({count / total:.2%})"
        for name, count in counts.items()
        if name not in actions
    ]
    return f"Actions outside the set are mapped to their nearest: {', '.join(moves)}." if moves else None
