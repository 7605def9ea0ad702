"""The reward that the learner sees. It is worked out at each draw, so weights can fade and versions can change."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from agent.learning.methods import Interacting, ramp
from auxreward.manifest import Values


@dataclass(frozen=True)
class RewardMix:
    game: Literal["clip", "log", "none"]
    aux: Literal["centred", "softmax", "none"] = "none"
    aux_weight: float = 0.0

    @classmethod
    def at_step(cls, settings: Interacting, step: int) -> "RewardMix":
        weight = ramp(settings.aux_weight, settings.aux_final_weight, step, settings.aux_fade_steps)
        return cls(settings.game_reward, settings.aux, weight)

    def __call__(self, game_rewards: Values, served: Values, actions: NDArray[np.int64]) -> Values:
        return self.game_part(game_rewards) + self.aux_part(served, actions)

    def game_part(self, rewards: Values) -> Values:
        if self.game == "none":
            return np.zeros_like(rewards)
        squashed: Values = np.clip(rewards, -1, 1) if self.game == "clip" else np.sign(rewards) * np.log1p(abs(rewards))
        return squashed

    def aux_part(self, served: Values, actions: NDArray[np.int64]) -> Values:
        if self.aux == "none":
            return np.zeros(len(actions), np.float32)
        chosen: Values = served[np.arange(len(actions)), actions]
        if self.aux == "centred":
            # A reward that is always positive pays the agent to stay alive and idle.
            chosen = chosen - served.max(axis=1)
        return np.float32(self.aux_weight) * chosen
