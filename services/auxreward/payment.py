"""What the Gymnasium wrappers pay for a step of each of their games."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box, Discrete, Space
from numpy.typing import ArrayLike, NDArray

from auxreward.client.synchronous import RewardClient
from auxreward.errors import AuxRewardError
from auxreward.manifest import STACK_SHAPE, Frames, game_id
from auxreward.progress import Track, progress_gain

_RETRY_FOR_SECONDS = 60
"""A training run should outlast a restart of the service."""

Mask: TypeAlias = NDArray[np.bool_]


class Pay(NamedTuple):
    total: NDArray[np.float64]
    facts: dict[str, NDArray[Any]]


class _Place(NamedTuple):
    progress: float
    track: Track
    lives: int
    ref: str


class Payer:
    """The served reward of each action taken, for one environment's spaces."""

    def __init__(
        self,
        url: str | None,
        model: str | None,
        spaces: tuple[Space[Any], Space[Any]],
        unwrapped: Any,
        *,
        weight: float,
        progress_weight: float,
        centre: bool,
        follow: bool,
    ) -> None:
        observations, actions = spaces
        if not (isinstance(observations, Box) and observations.shape == STACK_SHAPE and observations.dtype == np.uint8):
            raise AuxRewardError(
                f"the observations must be uint8 {STACK_SHAPE}, not {observations.dtype} {observations.shape}. "
                "Wrap the game in AtariPreprocessing and FrameStackObservation(env, 4) first"
            )
        with RewardClient(url) as impatient:
            version = impatient.resolve(model, "reward")
        if progress_weight:
            version.require_progress()
        game, meanings = _describe(unwrapped)
        known = version.manifest.actions
        if game and game_id(game) != version.manifest.game:
            raise AuxRewardError(f"{version.ref} is for {version.manifest.game}, not {game_id(game)}")
        meanings = meanings or list(known)
        if missing := [meaning for meaning in meanings if meaning not in known]:
            raise AuxRewardError(f"{version.ref} has no reward for {', '.join(missing)}. It knows {', '.join(known)}")
        if actions != Discrete(len(meanings)):
            raise AuxRewardError(f"the action space must be Discrete({len(meanings)}) for {version.ref}, not {actions}")
        self._columns = np.array([known.index(meaning) for meaning in meanings])
        self._weight = weight
        self._progress_weight = progress_weight
        self._centre = centre
        self._places: dict[int, _Place] = {}
        self.client = RewardClient(
            url, model=(model or version.name) if follow else version, retry_for=_RETRY_FOR_SECONDS
        )

    def forget(self, games: Mask) -> None:
        """Their next steps are the first of an episode."""
        self._places = {game: place for game, place in self._places.items() if not games[game]}

    def pay(
        self, before: Frames, actions: ArrayLike, after: Frames, lives: ArrayLike, *, acted: Mask, ended: Mask
    ) -> Pay:
        count, wants_progress = len(before), bool(self._progress_weight)
        # Both ends of a step go in one call, so that a swap cannot come between them.
        stacks = np.concatenate([before, after]) if wants_progress else before
        prediction = self.client.rewards(stacks, progress=wants_progress)
        values = prediction.values[:count, self._columns].astype(np.float64)
        if self._centre:
            values -= values.max(axis=1, keepdims=True)
        served = np.where(acted, values[np.arange(count), np.asarray(actions, np.intp).reshape(-1)], 0.0)
        facts = {"served_reward": served, "reward_model": np.full(count, prediction.ref, object)}
        if prediction.progress is None:
            return Pay(self._weight * served, facts)
        ends = zip(prediction.progress.reshape(2, count).T.tolist(), np.broadcast_to(lives, count), strict=True)
        followed = np.array([self._follow(game, *step, prediction.ref) for game, step in enumerate(ends)], np.float32)
        gain = np.where(acted & ~ended, progress_gain(*followed.T), 0).astype(np.float64)
        self.forget(ended | ~acted)
        facts |= {"progress": followed[:, 1].astype(np.float64), "progress_gain": gain}
        return Pay(self._weight * served + self._progress_weight * gain, facts)

    def _follow(self, game: int, readings: list[float], lives: int, ref: str) -> tuple[float, float]:
        place = self._places.get(game)
        if place is None or place.ref != ref:
            place = _Place(*Track().follow(readings[0]), lives, ref)
        self._places[game] = _Place(*place.track.follow(readings[1], life_lost=lives < place.lives), lives, ref)
        return place.progress, self._places[game].progress


def _game(spec: EnvSpec | None) -> str | None:
    return spec.kwargs.get("game") if spec else None


def _describe(env: Any) -> tuple[str | None, list[str] | None]:
    """The game and its actions' names, as far as an unwrapped environment, single or vector, tells them."""
    if hasattr(env, "get_action_meanings"):
        return _game(env.spec), env.get_action_meanings()
    if hasattr(env, "ale"):  # ALE's own vector environment.
        return _game(env.spec), [action.name for action in env.ale.get_action_set()]
    if hasattr(env, "call") and all(env.call("has_wrapper_attr", "get_action_meanings")):
        return _game(env.call("spec")[0]), env.call("get_action_meanings")[0]
    return None, None
