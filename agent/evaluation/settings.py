"""The settings of `python -m agent.evaluate`."""

from pathlib import Path
from typing import Annotated, Literal, Self, TypeAlias

import tyro
from pydantic import model_validator

from agent.learning.fields import Count, Settings, Whole

Protocol: TypeAlias = Literal["fixed", "noop", "sticky"]


class EvaluationLength(Settings):
    episodes: Count = 30
    """Games to play."""
    max_frames: Count = 108_000
    """Frames at which a game is cut off."""


class EvaluateSettings(EvaluationLength):
    """Score a Q-network by raw game score, over whole games from the true start."""

    network: Annotated[Path | None, tyro.conf.Positional, tyro.conf.arg(metavar="RUN|FILE")] = None
    """A run folder or an ONNX file. A reward model plays its best action, which is behavioural cloning."""
    q_url: str | None = None
    """Play a served Q-network instead."""
    q_model: str | None = None
    """Its reference. May be left out while the service holds one Q-network."""
    protocol: Protocol = "noop"
    """fixed is deterministic; noop idles 1 to 30 frames first; sticky also repeats actions with chance 0.25."""
    seed: Whole = 0
    """Fixes the exploration and the sticky actions."""
    processes: Count | None = None
    """Processes that play. If left out, one for each core."""
    video: Path | None = None
    """Write the episode with the median score to this file, such as play.mp4."""
    reward_url: str | None = None
    """Draw this service's rewards, and the Q-values, beside the game in the video."""
    reward_model: str | None = None
    """The reward model for that. May be left out while the service holds one."""
    json_output: Annotated[bool, tyro.conf.arg(name="json"), tyro.conf.FlagCreatePairsOff] = False
    """Print the result as JSON."""

    @property
    def shows_rewards(self) -> bool:
        return self.reward_url is not None or self.reward_model is not None

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if (self.network is None) == (self.q_url is None and self.q_model is None):
            raise ValueError("name one network: a run folder, an ONNX file, or --q-url URL")
        if self.shows_rewards and self.video is None:
            raise ValueError("the rewards are only drawn in a video. Pass --video FILE")
        return self
