"""Each command's settings. Every field is a flag, and a key of `--config FILE.toml`."""

from pathlib import Path
from typing import Annotated, ClassVar, Self

from pydantic import Field, model_validator

from agent.learning.fields import BatchSize, Count, Device, Positive, Precision, Seed, Settings, Shift, Weight, Whole
from agent.learning.layouts import LAYOUTS
from agent.learning.methods import Interacting, Learning

_TRACKER_UPDATES = 1_200
STEPS_PER_REQUEST = 32
REWARD_LAG_STEPS = 256
"""A reward is taken in this many steps after it is asked for, however soon it comes, so timing changes nothing."""


class RunSettings(Settings):
    command: ClassVar[str]

    out: Path | None = None
    """The run folder. If left out, a new one under runs/."""
    resume: bool = False
    """Go on with the run in --out. Its settings need not be repeated."""
    config: Path | None = None
    """A TOML file of these settings. Flags override it."""
    seed: Seed = 0
    """Fixes every random choice."""
    device: Device = "auto"
    """auto takes a GPU where there is one."""
    precision: Precision = "auto"
    """auto takes bfloat16 on a CPU that has it."""
    threads: Count | None = None
    """CPU threads. If left out, one for each core, up to 8."""
    log_every: Count = 1_000
    """Steps between lines of metrics.jsonl."""


class OfflineSettings(RunSettings):
    demos: Path | None = None
    """The folder of demonstrations. Required."""
    like: str | None = None
    """Adopt this model's actions, so that the result can be its next version: a run, a file or a served reference."""
    url: str | None = None
    """The service that references are looked up on. If left out, AUXREWARD_URL or http://127.0.0.1:8000."""
    checkpoint_every: Count = 5_000
    """Updates between checkpoints."""

    @model_validator(mode="after")
    def _has_demonstrations(self) -> Self:
        if self.demos is None:
            raise ValueError("pass --demos DIR. `python -m agent.demos` makes such a folder")
        return self


class PeriodicEvaluation(Settings):
    eval_episodes: Count = 10
    """Episodes in each periodic evaluation."""
    eval_frames: Count = 18_000
    """Frames at which those episodes are cut off."""


class FitRewardSettings(OfflineSettings):
    """Fit the reward function to demonstrations, and write RUN/reward.onnx."""

    command = "fit_reward"

    updates: Count = 20_000
    """Updates for each of the two fits: one without the held-out play, and one with everything."""
    batch_size: BatchSize = 32
    """Steps in each update."""
    learning_rate: Positive = 1e-3
    """Adam's largest step size. It rises over the first twentieth of the updates, and falls to 0 along a cosine."""
    shift: Shift = 2
    """Move each batch's pictures at random by up to this many pixels."""
    progress: bool = True
    """Also learn progress, if the best demonstration crosses screens for sparse rewards."""


class PretrainSettings(Learning, PeriodicEvaluation, OfflineSettings):
    """Phase one: learn a Q-network from demonstrations alone, and write RUN/q.onnx."""

    command = "pretrain"

    updates: Count = 4_000
    """Updates in all."""
    trunk: str | None = None
    """Start all layers but the heads from this model, or from its progress network: a run, a file or a reference."""
    tracker_updates: Whole = _TRACKER_UPDATES
    """Updates for the tracker that finds what moves, or a journey's player. With 0 the network sees pixels."""
    zero_one_reward: bool = False
    """The paper's phase one: reward 1 for the demonstrated action and 0 for every other, in place of the game's."""
    eval_every: Whole = 10_000
    """Updates between evaluations. 0 turns them off."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.method == "pddqn":
            raise ValueError("pddqn has no phase one. Run python -m agent.interact --method pddqn --game GAME")
        if self.zero_one_reward and (self.n_step > 1 or self.one_step_loss):
            raise ValueError("the zero-one reward has one 1-step loss. Pass --n-step 1 --no-one-step-loss")
        if self.network and LAYOUTS[self.network].eye and not (self.tracker_updates or self.trunk):
            raise ValueError(f"--network {self.network} needs a tracker, so --tracker-updates cannot be 0")
        return self


class InteractSettings(Interacting, PeriodicEvaluation, RunSettings):
    """Phase two: play, and learn from the game's reward and the served one. Writes RUN/q.onnx."""

    command = "interact"

    reward_url: str | None = None
    """The reward service. If left out, AUXREWARD_URL or http://127.0.0.1:8000."""
    reward_model: str | None = None
    """NAME, NAME@VERSION or NAME@ALIAS. May be left out while the service holds one reward model."""
    follow: bool = False
    """Take each swap of that alias, rescoring the replay. Otherwise the run keeps the version that it began with."""
    patience: Weight = 300.0
    """Seconds to wait for a silent service before saving a checkpoint and stopping."""
    init: str | None = None
    """Starting weights: a run, a file, a served reference or none. If left out, the served Q-network that fits."""
    demos: Path | None = None
    """A folder of demonstrations to keep in the batches."""
    game: str | None = None
    """The game, where no model or demonstrations name it."""
    steps: Count = 500_000
    """Agent steps in all."""
    envs: Annotated[int, Field(gt=0, le=256)] = 16
    """Games played side by side."""
    checkpoint_every: Count = 25_000
    """Steps between checkpoints."""
    eval_every: Whole = 100_000
    """Steps between evaluations. 0 turns them off."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        # A step must outlive its wait for a reward, even if every step ends an episode and takes five slots.
        least = 5 * (REWARD_LAG_STEPS + STEPS_PER_REQUEST + 8 * self.envs)
        if self.replay_size < least:
            raise ValueError(f"--replay-size must be at least {least} with {self.envs} games side by side")
        if self.method == "dqfd" and self.demos is None:
            raise ValueError("dqfd keeps demonstrations in its batches. Pass --demos DIR")
        if self.follow and self.aux == "none":
            raise ValueError("--follow has nothing to follow, since this run uses no served reward")
        if self.follow and (self.reward_model or "").partition("@")[2].isdecimal():
            raise ValueError(
                f"--follow needs a name or an alias, and {self.reward_model} is a version that never moves"
            )
        return self


class QuickstartSettings(Settings):
    """Run the whole job on Breakout: scripted play, the reward model, phase one, a server, phase two and scores."""

    out: Path | None = None
    """A new folder for everything. If left out, one under runs/."""
    seed: Seed = 0
    """Fixes every random choice."""
    device: Device = "auto"
    """Where to train. auto takes a GPU where there is one."""
    demo_steps: Count = 40_000
    """Steps of scripted play."""
    reward_updates: Count = 4_000
    """Updates of the reward model."""
    tracker_updates: Whole = _TRACKER_UPDATES
    """Updates of the tracker."""
    pretrain_updates: Count = 300
    """Updates in phase one."""
    steps: Count = 96_000
    """Steps in phase two."""
    episodes: Count = 30
    """Episodes in each evaluation."""
