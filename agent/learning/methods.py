"""The settings of the one learner, and the four methods as presets of them. The defaults are `guided`."""

from typing import Annotated, Literal, Self, TypeAlias

from pydantic import Field

from agent.learning.fields import BatchSize, Count, Positive, Settings, Share, Weight, Whole
from agent.learning.layouts import LAYOUTS, Architecture

MethodName: TypeAlias = Literal["guided", "paper", "dqfd", "pddqn"]

IMITATION_FADE_UPDATES = 50_000
# A journey is a long chain of hazards, so a rare death must count in full. Imitation finds the way at first, and later
# would hold the agent to a jump that only mostly works.
_WITHOUT_AND_WITH_JOURNEY = {
    "life_cost": (1.0, 1.5),
    "huber_delta": (1.0, 5.0),
    "final_imitation_share": (1.0, 0.25),
    "final_rate_share": (0.2, 0.1),
    "average_over": (1_000, 2_000),
}


class Learning(Settings):
    """What both phases share."""

    method: MethodName = "guided"
    """The preset that the other settings start from."""
    network: Architecture | None = None
    """The Q-network's layers: DQN's own, a compact set, or a few over tracked points or the player's surroundings.
    If left out, the starting network's, or else what suits the demonstrations."""
    discount: Share | None = None
    """If left out, the starting network's, or else the method's."""
    n_step: Annotated[int, Field(gt=0, le=100)] = 5
    """Steps of reward in each return."""
    one_step_loss: bool = False
    """Add a 1-step loss to the n-step one."""
    life_ends_return: bool = True
    """Cut the return at a lost life. The game goes on."""
    life_cost: Weight | None = None
    """The penalty for a lost life. If left out, 1.5 on a journey and otherwise 1."""
    huber_delta: Positive | None = None
    """The error past which the loss grows only in a straight line. If left out, 5 on a journey and otherwise 1."""
    game_reward: Literal["scaled", "clip", "log"] = "scaled"
    """Clip the reward to -1..1; first divide it by the demonstrator's least gain; or take sign(r) * log(1 + |r|)."""
    follow_journey: bool = True
    """If the best demonstration crosses screens for sparse rewards, learn from its first 4,000 steps alone."""
    progress_weight: Weight = 0.05
    """The reward for each waypoint gained along that journey."""
    gap_weight: Annotated[float, Field(ge=0, lt=1)] = 0.5
    """Advantage learning: the share of an action's gap to the best one that is taken off its target."""
    margin: Weight = 0.3
    """The lead that a demonstrated action should have over the others."""
    margin_weight: Weight = 1.0
    """Weight of the margin loss."""
    self_imitation: Weight = 0.3
    """Its weight for the agent's own steps, where they kept the demonstrator's pace."""
    stall_imitation: Weight = 0.5
    """Its weight for the steps of a stall, in favour of what the demonstrator did at that waypoint."""
    final_imitation_share: Share | None = None
    """The share of the first two that is left after 50,000 updates. If left out, 0.25 on a journey and otherwise 1."""
    l2: Weight = 0.0
    """L2 penalty on all weights."""
    dueling: bool = True
    """Give the network a dueling head."""
    batch_size: BatchSize | None = None
    """Transitions in each update. If left out, 128 for points, 64 for fovea and otherwise 32."""
    learning_rate: Positive | None = None
    """Adam's first step size. If left out, 2e-3 for points, 1e-3 for fovea, 5e-4 for compact and 1e-4 for dqn."""
    final_rate_share: Share | None = None
    """The share of it that is left after --anneal-updates. If left out, 0.1 on a journey and otherwise 0.2."""
    adam_epsilon: Positive | None = None
    """Adam's epsilon. If left out, 1.5e-4 for dqn and otherwise 1e-5."""
    target_every: Count = 200
    """Updates between copies to the target network."""
    average_over: Whole | None = None
    """Evaluate and export a moving average of the weights over about this many updates. 0 takes the last ones.
    If left out, 2,000 on a journey and otherwise 1,000."""
    priority_alpha: Share = 0.3
    """How strongly errors set the chance of replay. 0 is uniform."""
    priority_beta: Share = 0.4
    """The importance-sampling exponent at the start."""
    anneal_updates: Count = 125_000
    """Updates over which that exponent rises to 1, and the step size falls."""
    priority_floor: Positive = 1e-3
    """Added to the errors of the agent's own transitions."""
    demo_priority_floor: Positive = 0.1
    """Added to the errors of demonstrated transitions."""

    def resolved(self, architecture: Architecture, discount: float | None = None, *, on_journey: bool = False) -> Self:
        """With a value for each setting that was left to the starting network or the demonstrations."""
        layout = LAYOUTS[architecture]
        methods_discount = 0.99 if self.method != "guided" else 0.98 if on_journey else 0.97
        values = {
            "network": architecture,
            "discount": methods_discount if discount is None else discount,
            "batch_size": layout.batch_size,
            "learning_rate": layout.learning_rate,
            "adam_epsilon": layout.adam_epsilon,
        } | {name: pair[on_journey] for name, pair in _WITHOUT_AND_WITH_JOURNEY.items()}
        return self.model_copy(update={name: value for name, value in values.items() if getattr(self, name) is None})


class Interacting(Learning):
    """What phase two adds."""

    aux: Literal["centred", "softmax", "none"] = "centred"
    """The served reward: p(a) - max p, or the paper's p(a). With none the run uses no served output at all."""
    aux_weight: Weight = 0.03
    """Its weight at the start."""
    aux_final_weight: Weight = 0.002
    """Its weight after the fade."""
    aux_fade_steps: Count = 15_000
    """Steps over which its weight fades."""
    demo_replay: Literal["share", "priority", "none"] = "share"
    """Demonstrations fill a fixed share of each batch, compete by priority, or stay out."""
    demo_share: Share = 0.25
    """That fixed share. Unless they are a journey, it fades to 0 as the served reward's weight does."""
    demo_starts: Share = 0.85
    """The share of games that start from a state of the journey."""
    drill_share: Share = 0.625
    """The share of the games side by side that replay the moments before the others' failures."""
    drill_epsilon: Share = 0.02
    """The chance that a drill starts to hold a random action."""
    drill_pauses: Share = 0.4
    """On a journey, the share of drills that stand still for a while, and so meet a hazard at another time."""
    recent_share: Share = 0.3
    """On a journey, the share of the agent's replayed steps that are from its last 8,000."""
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
    """Transitions kept, at 7.1 KB each, or 8.5 with a fovea."""


_PRIORITIZED_DOUBLE_DQN: dict[str, object] = {
    "network": "dqn",
    "n_step": 1,
    "life_cost": 0.0,
    "game_reward": "clip",
    "follow_journey": False,
    "progress_weight": 0.0,
    "gap_weight": 0.0,
    "self_imitation": 0.0,
    "stall_imitation": 0.0,
    "final_rate_share": 1.0,
    "demo_starts": 0.0,
    "drill_share": 0.0,
    "life_ends_return": False,
    "margin_weight": 0.0,
    "dueling": False,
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
