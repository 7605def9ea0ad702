"""How well a reward model predicts held-out play: the paper's Tables I and II, beside trivial baselines."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel
from rich.console import Console
from rich.table import Table
from sklearn.metrics import f1_score

from agent.demonstrations.dataset import Demonstrations
from agent.learning.sum_tree import Slots
from agent.learning.transitions import Transitions
from agent.runs.progress_card import ProgressCard
from auxreward.errors import AuxRewardError

HELD_OUT_SHARE = 0.1
SCORECARD_FILE = "scorecard.json"


class PaperRow(NamedTuple):
    train_steps: int
    train_episodes: int
    test_steps: int
    accuracy: float
    f1: tuple[float, ...]
    weighted_f1: float


PAPER_TABLES = {
    "montezuma_revenge": PaperRow(60_877, 5, 9_705, 0.8646, (0.86, 0.63, 0.91, 0.88, 0.85, 0.85, 0.78, 0.74), 0.86),
    "pitfall": PaperRow(132_844, 5, 25_135, 0.9148, (0.93, 0.64, 0.78, 0.93, 0.0, 0.59, 0.76, 0.0), 0.91),
    "private_eye": PaperRow(39_098, 5, 8_282, 0.8443, (0.41, 0.0, 0.54, 0.87, 0.92, 0.0, 0.55, 0.57), 0.83),
    "breakout": PaperRow(31_297, 9, 3_282, 0.6453, (0.68, 0.0, 0.29, 0.29), 0.56),
    "pong": PaperRow(26_783, 3, 6_245, 0.7969, (0.87, 0.64, 0.51, 0.6, 0.0, 0.0), 0.81),
}


class Split(NamedTuple):
    train: Slots
    test: Slots
    train_episodes: int
    test_episodes: int
    """0 when the end of a lone episode is held out."""


class Scorecard(BaseModel):
    source: str = "a second fit that did not see the held-out play; this model was fitted on all the demonstrations"
    held_out: str
    train_steps: int
    train_episodes: int
    test_steps: int
    test_episodes: int
    accuracy: float
    weighted_f1: float
    f1: dict[str, float | None]
    """None for an action that is neither played nor predicted."""
    commonest_action_accuracy: float
    repeat_last_action_accuracy: float
    accuracy_on_changes: float | None
    progress: ProgressCard | None = None


def hold_out(demos: Demonstrations) -> Split:
    """The last episodes, as few as make a tenth of the steps; or the last tenth of a lone one."""
    episodes = [episode.first_frame + np.arange(len(episode.actions)) for episode in demos.episodes]
    slots = np.concatenate(episodes)
    if len(slots) < 2:
        raise AuxRewardError("these demonstrations are too short to learn from. Add more play.")
    wanted = max(1, round(len(slots) * HELD_OUT_SHARE))
    if len(episodes) == 1:
        return Split(slots[:-wanted], slots[-wanted:], 1, 0)
    steps_from_end = np.cumsum([len(episode) for episode in reversed(episodes[1:])])
    count = min(int(np.searchsorted(steps_from_end, wanted)) + 1, len(steps_from_end))
    return Split(np.concatenate(episodes[:-count]), np.concatenate(episodes[-count:]), len(episodes) - count, count)


def score_predictions(predicted: Slots, split: Split, table: Transitions, actions: Sequence[str]) -> Scorecard:
    played = table.actions[split.test]
    # Before an episode's first step, nothing is pressed.
    before = table.previous[split.test]
    idle = actions.index("NOOP") if "NOOP" in actions else -1
    last = np.where(before == split.test, idle, table.actions[before])
    changed = played != last
    each_f1 = f1_score(played, predicted, labels=range(len(actions)), average=None, zero_division=np.nan)
    return Scorecard(
        held_out="whole episodes" if split.test_episodes else "the end of a lone episode",
        train_steps=len(split.train),
        train_episodes=split.train_episodes,
        test_steps=len(split.test),
        test_episodes=split.test_episodes,
        accuracy=np.mean(predicted == played),
        weighted_f1=f1_score(played, predicted, average="weighted", zero_division=0.0),
        f1={action: None if np.isnan(f1) else f1 for action, f1 in zip(actions, each_f1, strict=True)},
        commonest_action_accuracy=np.mean(played == np.bincount(table.actions[split.train]).argmax()),
        repeat_last_action_accuracy=np.mean(~changed),
        accuracy_on_changes=np.mean((predicted == played)[changed]) if changed.any() else None,
    )


def print_scorecard(card: Scorecard, game: str) -> None:
    def shown(value: float | None) -> str:
        return "-" if value is None else f"{value:.4f}"

    paper = PAPER_TABLES.get(game) if card.test_episodes else None
    accuracy = Table("Measure", "Value", title=f"Table I: {game}")
    accuracy.add_row("Training steps (episodes)", f"{card.train_steps:,} ({card.train_episodes})")
    accuracy.add_row("Held-out steps (episodes)", f"{card.test_steps:,} ({card.test_episodes or 'part of 1'})")
    accuracy.add_row("Held-out accuracy", shown(card.accuracy), end_section=True)
    accuracy.add_row("Baseline: always the commonest action", shown(card.commonest_action_accuracy))
    accuracy.add_row("Baseline: repeat the last action", shown(card.repeat_last_action_accuracy))
    accuracy.add_row("Accuracy where the action changes", shown(card.accuracy_on_changes))
    f1 = Table("Action", "F1", title="Table II")
    for action, value in [*card.f1.items(), ("Weighted", card.weighted_f1)]:
        f1.add_row(action, shown(value))
    Console().print(accuracy, f1)
    if card.progress:
        print(card.progress)
    if paper:
        print(f"The paper, on its own demonstrations: accuracy {paper.accuracy}, weighted F1 {paper.weighted_f1}.")
    if not card.test_episodes:
        print("The end of a lone episode was held out, so these figures do not compare with the paper's.")
