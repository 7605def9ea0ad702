"""Gymnasium wrappers that add the served reward to the game's, for any agent."""

from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from numpy.typing import NDArray

from auxreward.manifest import Frames
from auxreward.payment import Payer


class ServedReward(gymnasium.Wrapper[Frames, Any, Frames, Any], gymnasium.utils.RecordConstructorArgs):
    """Each step pays the game's reward plus `weight` times the served reward for the action, in the state before it.

    `info` gains `game_reward`, `served_reward` (before weighting) and `reward_model`, such as `breakout@3`.

    Args:
        env: A game whose observations are `uint8 (4, 84, 84)`.
        url: The service. The default is `AUXREWARD_URL`.
        model: A reference. The default is the only reward model.
        weight: The served reward's share.
        progress_weight: The pay for each waypoint gained, if the model has progress. `info` then also gains
            `progress` and `progress_gain`.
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
        progress_weight: float = 0.0,
        centre: bool = False,
        follow: bool = False,
    ) -> None:
        gymnasium.utils.RecordConstructorArgs.__init__(
            self, url=url, model=model, weight=weight, progress_weight=progress_weight, centre=centre, follow=follow
        )
        gymnasium.Wrapper.__init__(self, env)
        spaces = env.observation_space, env.action_space
        self._payer = Payer(
            url,
            model,
            spaces,
            env.unwrapped,
            weight=weight,
            progress_weight=progress_weight,
            centre=centre,
            follow=follow,
        )
        self._stack: Frames | None = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Frames, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._stack = np.array(observation)  # A copy, since some environments reuse their buffer.
        self._payer.forget(np.array([True]))
        return observation, info

    def step(self, action: Any) -> tuple[Frames, SupportsFloat, bool, bool, dict[str, Any]]:
        if self._stack is None:
            raise gymnasium.error.ResetNeeded("call reset before step")
        observation, reward, terminated, truncated, info = self.env.step(action)
        before, self._stack = self._stack, np.array(observation)
        acted, ended = np.array([True]), np.array([terminated or truncated])
        pay = self._payer.pay(before[None], action, self._stack[None], info.get("lives", 0), acted=acted, ended=ended)
        info = info | {"game_reward": float(reward)} | {name: values.item() for name, values in pay.facts.items()}
        return observation, float(reward) + pay.total.item(), terminated, truncated, info

    def close(self) -> None:
        self._payer.client.close()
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
        progress_weight: float = 0.0,
        centre: bool = False,
        follow: bool = False,
    ) -> None:
        super().__init__(env)
        spaces = env.single_observation_space, env.single_action_space
        self._payer = Payer(
            url,
            model,
            spaces,
            env.unwrapped,
            weight=weight,
            progress_weight=progress_weight,
            centre=centre,
            follow=follow,
        )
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
        self._payer.forget(mask)
        return observations, info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        if self._stacks is None:
            raise gymnasium.error.ResetNeeded("call reset before step")
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        acted = ~self._resetting  # A step that only resets an environment ignores its action, and earns nothing.
        ended = np.logical_or(terminated, truncated)
        before, self._stacks = self._stacks, np.array(observations)
        pay = self._payer.pay(before, actions, self._stacks, info.get("lives", 0), acted=acted, ended=ended)
        if self._mode is AutoresetMode.NEXT_STEP:
            self._resetting = ended
        facts = {"game_reward": np.array(rewards, np.float64), **pay.facts}
        info = _with_facts(info, facts, acted)
        if "final_info" in info:
            info["final_info"] = _with_facts(info["final_info"], facts, info["_final_info"])
        return observations, rewards + pay.total, terminated, truncated, info

    def close(self, **kwargs: Any) -> None:
        self._payer.client.close()
        self.env.close(**kwargs)


def _with_facts(info: dict[str, Any], facts: dict[str, Any], mask: NDArray[np.bool_]) -> dict[str, Any]:
    return info | facts | {f"_{key}": mask.copy() for key in facts}
