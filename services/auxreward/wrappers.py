"""Gymnasium wrappers that add the served reward to the game's, for any agent."""

from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box, Discrete, Space
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from numpy.typing import ArrayLike, NDArray

from auxreward.client.synchronous import RewardClient
from auxreward.errors import AuxRewardError
from auxreward.manifest import STACK_SHAPE, Frames, game_id

_RETRY_FOR_SECONDS = 60
"""A training run should outlast a restart of the service."""


class _Source:
    """The served reward of each action taken, for one environment's spaces."""

    def __init__(
        self,
        url: str | None,
        model: str | None,
        spaces: tuple[Space[Any], Space[Any]],
        game: str | None,
        meanings: list[str] | None,
        *,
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
        known = version.manifest.actions
        if game and game_id(game) != version.manifest.game:
            raise AuxRewardError(f"{version.ref} is for {version.manifest.game}, not {game_id(game)}")
        meanings = meanings or list(known)
        if missing := [meaning for meaning in meanings if meaning not in known]:
            raise AuxRewardError(f"{version.ref} has no reward for {', '.join(missing)}. It knows {', '.join(known)}")
        if actions != Discrete(len(meanings)):
            raise AuxRewardError(f"the action space must be Discrete({len(meanings)}) for {version.ref}, not {actions}")
        self._columns = np.array([known.index(meaning) for meaning in meanings])
        self._centre = centre
        self.client = RewardClient(
            url, model=(model or version.name) if follow else version, retry_for=_RETRY_FOR_SECONDS
        )

    def rewards(self, stacks: Frames, actions: ArrayLike) -> tuple[NDArray[np.float64], str]:
        prediction = self.client.rewards(stacks)
        values = prediction.values[:, self._columns].astype(np.float64)
        if self._centre:
            values -= values.max(axis=1, keepdims=True)
        return values[np.arange(len(values)), np.asarray(actions, np.intp).reshape(-1)], prediction.ref


class ServedReward(gymnasium.Wrapper[Frames, Any, Frames, Any], gymnasium.utils.RecordConstructorArgs):
    """Each step pays the game's reward plus `weight` times the served reward for the action, in the state before it.

    `info` gains `game_reward`, `served_reward` (before weighting) and `reward_model`, such as `breakout@3`.

    Args:
        env: A game whose observations are `uint8 (4, 84, 84)`.
        url: The service. The default is `AUXREWARD_URL`.
        model: A reference. The default is the only reward model.
        weight: The served reward's share.
        centre: Subtract the best action's reward, so that idling earns nothing.
        follow: Take each swap. Otherwise the version found at the start is kept.
    """

    def __init__(
        self,
        env: gymnasium.Env[Frames, Any],
        url: str | None = None,
        *,
        model: str | None = None,
        weight: float = 1.0,
        centre: bool = False,
        follow: bool = False,
    ) -> None:
        gymnasium.utils.RecordConstructorArgs.__init__(
            self, url=url, model=model, weight=weight, centre=centre, follow=follow
        )
        gymnasium.Wrapper.__init__(self, env)
        spaces = env.observation_space, env.action_space
        self._source = _Source(url, model, spaces, *_describe(env.unwrapped), centre=centre, follow=follow)
        self._weight = weight
        self._stack: Frames | None = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Frames, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._stack = np.array(observation)  # A copy, since some environments reuse their buffer.
        return observation, info

    def step(self, action: Any) -> tuple[Frames, SupportsFloat, bool, bool, dict[str, Any]]:
        if self._stack is None:
            raise gymnasium.error.ResetNeeded("call reset before step")
        (served,), ref = self._source.rewards(self._stack, action)
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._stack = np.array(observation)
        info = info | {"game_reward": float(reward), "served_reward": float(served), "reward_model": ref}
        return observation, float(reward) + self._weight * float(served), terminated, truncated, info

    def close(self) -> None:
        self._source.client.close()
        self.env.close()


class VectorServedReward(VectorWrapper):
    """`ServedReward` for a vector environment, with one request a step. It is right in each autoreset mode."""

    def __init__(
        self,
        env: VectorEnv[Any, Any, Any],
        url: str | None = None,
        *,
        model: str | None = None,
        weight: float = 1.0,
        centre: bool = False,
        follow: bool = False,
    ) -> None:
        super().__init__(env)
        spaces = env.single_observation_space, env.single_action_space
        self._source = _Source(url, model, spaces, *_describe(env.unwrapped), centre=centre, follow=follow)
        self._weight = weight
        # The attribute comes first, because ALE's vector environments all share one metadata dictionary.
        mode = getattr(env.unwrapped, "autoreset_mode", env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._mode = AutoresetMode(mode)
        self._stacks: Frames | None = None
        self._resetting = np.zeros(env.num_envs, bool)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        # Read first, because Gymnasium pops it from the options.
        mask = np.array((options or {}).get("reset_mask", np.ones(self.num_envs)), bool)
        observations, info = self.env.reset(seed=seed, options=options)
        self._stacks = np.array(observations)
        self._resetting &= ~mask
        return observations, info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        if self._stacks is None:
            raise gymnasium.error.ResetNeeded("call reset before step")
        served, ref = self._source.rewards(self._stacks, actions)
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        acted = ~self._resetting  # A step that only resets an environment ignores its action, and earns nothing.
        served[~acted] = 0
        self._stacks = np.array(observations)
        if self._mode is AutoresetMode.NEXT_STEP:
            self._resetting = np.logical_or(terminated, truncated)
        facts = {
            "game_reward": np.array(rewards, np.float64),
            "served_reward": served,
            "reward_model": np.full(self.num_envs, ref, object),
        }
        info = _with_facts(info, facts, acted)
        if "final_info" in info:
            info["final_info"] = _with_facts(info["final_info"], facts, info["_final_info"])
        return observations, rewards + self._weight * served, terminated, truncated, info

    def close(self, **kwargs: Any) -> None:
        self._source.client.close()
        self.env.close(**kwargs)


def _with_facts(info: dict[str, Any], facts: dict[str, Any], mask: NDArray[np.bool_]) -> dict[str, Any]:
    return info | facts | {f"_{key}": mask.copy() for key in facts}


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
