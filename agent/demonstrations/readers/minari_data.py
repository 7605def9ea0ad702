"""Minari datasets of Atari screens, at one step for each frame or for every four."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete
from minari.dataset.minari_storage import MinariStorage
from numpy.typing import NDArray

from agent.demonstrations.episode import Episode
from agent.demonstrations.log import from_minimal_indices
from agent.demonstrations.pacing import label_steps, sum_steps
from agent.demonstrations.pictures import frame_of, grey, pack_frames, pooled_screens
from agent.emulator.atari import FRAME_SKIP
from agent.emulator.games import ACTION_NAMES, minimal_actions, resolve_game
from auxreward.errors import AuxRewardError
from auxreward.manifest import STACK_SHAPE, Frames

# Minari decodes a whole episode at once. This holds 30 minutes of colour screens at the agent's pace.
_MAX_EPISODE_BYTES = 3 * 2**30


def read_minari(data: Path, game: str) -> Iterator[Episode]:
    """`data` is the folder with `metadata.json`."""
    name = data.resolve().parent.name
    try:
        yield from _read(name, data, game)
    except ImportError as error:
        raise AuxRewardError(f"cannot read {name}: {error}") from None
    # Minari checks its files with assertions, and lets the errors of its parsers through.
    except (AssertionError, AttributeError, LookupError, OSError, TypeError, ValueError) as error:
        reason = " ".join(str(error).split())[:200]
        raise AuxRewardError(f"{data} is not a readable Minari dataset ({type(error).__name__}: {reason}).") from None


def _read(name: str, data: Path, game: str) -> Iterator[Episode]:
    metadata = MinariStorage.read_raw_metadata(data)
    if not {"observation_space", "action_space"} <= metadata.keys():
        # Minari would build the environment to learn them, which runs whatever code the dataset names.
        raise AuxRewardError(f"{name} does not state its observation and action spaces. Save it with a newer Minari.")
    frame_skip = _check_environment(name, json.loads(metadata.get("env_spec") or "{}"), game)
    storage = MinariStorage.read(data)
    screens, choices = storage.observation_space, storage.action_space
    if not (isinstance(screens, Box) and screens.dtype == np.uint8 and len(screens.shape) in (2, 3)):
        raise AuxRewardError(f"{name} does not hold screens: its observations are not uint8 pictures.")
    if not (isinstance(choices, Discrete) and choices.n in (len(ACTION_NAMES), len(minimal_actions(game)))):
        raise AuxRewardError(f"the actions of {name} fit neither action set of {game}. Check --game.")
    if not storage.total_episodes:
        raise AuxRewardError(f"{name} has no episodes in it.")
    for number in range(storage.total_episodes):
        source = f"{name}, episode {number}"
        (details,) = storage.get_episode_metadata([number])
        if int(details["total_steps"]) * np.prod(screens.shape, dtype=float) > _MAX_EPISODE_BYTES:
            raise AuxRewardError(f"{source} has more than {_MAX_EPISODE_BYTES >> 30} GiB of pictures, the limit.")
        (played,) = storage.get_episodes([number])
        indices = np.asarray(played["actions"], np.int64)
        if not 0 < len(indices) == len(played["rewards"]) == len(played["observations"]) - 1:
            raise ValueError(f"episode {number} needs one reward for each action, and one more observation")
        if indices.min() < 0 or indices.max() >= choices.n or not np.isfinite(played["rewards"]).all():
            raise ValueError(f"episode {number} has an action or a reward out of range")
        full_set = choices.n == len(ACTION_NAMES)
        actions = indices.astype(np.uint8) if full_set else from_minimal_indices(source, game, indices)
        rewards, life_lost = np.asarray(played["rewards"], np.float32), _life_lost(played)
        pools = [[step] for step in range(len(actions) + 1)]
        if frame_skip == 1:
            pools = pooled_screens(len(actions))
            actions, rewards, life_lost = label_steps(actions), sum_steps(rewards), sum_steps(life_lost) > 0
        frames = (frame_of(*(_screen(played["observations"][step]) for step in pool)) for pool in pools)
        terminated = bool(played["terminations"][-1])
        yield Episode(source, "pictures", actions, rewards, life_lost, terminated, pictures=pack_frames(frames))


def _check_environment(name: str, spec: dict[str, Any], game: str) -> int:
    """The frames in each of the dataset's steps. The spec is read as plain data, and nothing in it is run."""
    settings = spec.get("kwargs") or {}
    if "game" in settings and resolve_game(settings["game"]) != game:
        raise AuxRewardError(f"{name} holds {resolve_game(settings['game'])}, not {game}. Check --game.")
    frame_skip = settings.get("frameskip", FRAME_SKIP)
    for wrapper in spec.get("additional_wrappers") or []:
        wrapper_settings = wrapper.get("kwargs") or {}
        frame_skip *= wrapper_settings.get("frame_skip", wrapper_settings.get("skip", 1))
    if frame_skip not in (1, FRAME_SKIP):
        raise AuxRewardError(f"{name} has a frame skip of {frame_skip}. Only 1 and {FRAME_SKIP} fit the agent's pace.")
    return int(frame_skip)


def _life_lost(played: dict[str, Any]) -> NDArray[np.bool_]:
    infos, steps = played["infos"] or {}, len(played["actions"])
    if np.shape(infos.get("life_lost", ())) == (steps + 1,):
        return np.asarray(infos["life_lost"][1:], np.bool_)
    if np.shape(infos.get("lives", ())) == (steps + 1,):
        return np.asarray(infos["lives"][1:] < infos["lives"][:-1])
    return np.zeros(steps, np.bool_)


def _screen(observation: Frames) -> Frames:
    if observation.shape == STACK_SHAPE:
        return np.asarray(observation[-1])
    if observation.ndim == 3 and observation.shape[-1] == 3:
        return grey(observation)
    # Channels last: one, or a stack whose newest frame is the last.
    return observation[..., -1] if observation.ndim == 3 else observation
