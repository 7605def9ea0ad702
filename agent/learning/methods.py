"""The settings of the one learner, and the four methods as presets of them. The defaults are `guided`."""

from typing import Annotated, Literal, TypeAlias

from pydantic import Field

from agent.learning.fields import BatchSize, Count, Positive, Settings, Share, Shift, Weight, Whole

MethodName: TypeAlias = Literal["guided", "paper", "dqfd", "pddqn"]

DEFAULT_DISCOUNT = 0.99


class Learning(Settings):
    """What both phases share."""

    method: MethodName = "guided"
    """The preset that the other settings start from."""
    discount: Share | None = None
    """If left out, the starting network's, or else 0.99."""
    n_step: Annotated[int, Field(gt=0, le=100)] = 5
    """Steps of reward in each return."""
    one_step_loss: bool = False
    """Add a 1-step loss to the n-step one."""
    life_ends_return: bool = True
    """Cut the return at a lost life. The game goes on."""
    game_reward: Literal["clip", "log"] = "clip"
    """Clip the game's reward to -1..1, or take sign(r) * log(1 + |r|)."""
    margin: Weight = 0.3
    """The lead that a demonstrated action should have over the others."""
    margin_weight: Weight = 1.0
    """Weight of the margin loss."""
    l2: Weight = 0.0
    """L2 penalty on all weights."""
    dueling: bool = True
    """Give the network a dueling head."""
    shift: Shift = 2
    """Move each batch's pictures at random by up to this many pixels."""
    batch_size: BatchSize = 32
    """Transitions in each update."""
    learning_rate: Positive = 2e-4
    """Adam's step size."""
    adam_epsilon: Positive = 1.5e-4
    """Adam's epsilon."""
    target_every: Count = 500
    """Updates between copies to the target network."""
    average_over: Whole = 500
    """Evaluate and export a moving average of the weights over about this many updates. 0 takes the last ones."""
    priority_alpha: Share = 0.5
    """How strongly errors set the chance of replay. 0 is uniform."""
    priority_beta: Share = 0.4
    """The importance-sampling exponent at the start."""
    priority_beta_updates: Count = 125_000
    """Updates over which that exponent rises to 1."""
    priority_floor: Positive = 1e-3
    """Added to the errors of the agent's own transitions."""
    demo_priority_floor: Positive = 0.1
    """Added to the errors of demonstrated transitions."""


class Interacting(Learning):
    """What phase two adds."""

    aux: Literal["centred", "softmax", "none"] = "centred"
    """The served reward: p(a) - max p, the paper's p(a), or none."""
    aux_weight: Weight = 0.1
    """Its weight at the start."""
    aux_final_weight: Weight = 0.01
    """Its weight after the fade."""
    aux_fade_steps: Count = 100_000
    """Steps over which its weight fades."""
    demo_replay: Literal["share", "priority", "none"] = "share"
    """Demonstrations fill a fixed share of each batch, compete by priority, or stay out."""
    demo_share: Share = 0.25
    """That fixed share."""
    sticky: Share = 0.25
    """The chance that a frame of training repeats the last action."""
    fire_help: bool = True
    """In training, press FIRE at the start and after a lost life, in games that wait for it."""
    epsilon: Share = 0.01
    """The chance of a random action."""
    epsilon_steps: Whole = 0
    """Steps over which that chance first falls from 1."""
    learning_starts: Whole = 2_000
    """Steps before the first update."""
    update_every: Count = 4
    """Steps for each update."""
    replay_size: Count = 250_000
    """Transitions kept, at 7.1 KB each."""

    @property
    def fixed_demo_share(self) -> float | None:
        return self.demo_share if self.demo_replay == "share" else None


_PRIORITIZED_DOUBLE_DQN: dict[str, object] = {
    "n_step": 1,
    "life_ends_return": False,
    "margin_weight": 0.0,
    "dueling": False,
    "shift": 0,
    "learning_rate": 1e-4,
    "target_every": 2_500,
    "average_over": 0,
    "priority_alpha": 0.6,
    "demo_priority_floor": 1e-3,
    "aux": "none",
    "demo_replay": "none",
    "sticky": 0.0,
    "fire_help": False,
    "learning_starts": 20_000,
}

PRESETS: dict[str, dict[str, object]] = {
    "guided": {},
    "paper": _PRIORITIZED_DOUBLE_DQN
    | {"zero_one_reward": True, "updates": 250_000, "aux": "softmax", "aux_weight": 1.0, "aux_final_weight": 1.0},
    "dqfd": _PRIORITIZED_DOUBLE_DQN
    | {
        "n_step": 10,
        "one_step_loss": True,
        "game_reward": "log",
        "margin": 0.8,
        "margin_weight": 1.0,
        "l2": 1e-5,
        "dueling": True,
        "priority_alpha": 0.4,
        "priority_beta": 0.6,
        "demo_priority_floor": 1.0,
        "demo_replay": "priority",
        "learning_starts": 0,
        "updates": 250_000,
    },
    "pddqn": _PRIORITIZED_DOUBLE_DQN | {"epsilon_steps": 100_000},
}


def ramp(start: float, end: float, progress: int, length: int) -> float:
    """A straight line from `start` to `end`, which then stays at `end`."""
    return end if progress >= length else start + (end - start) * progress / length
