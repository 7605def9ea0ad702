"""What a folder holds, as plain data and as text."""

from collections.abc import Iterable
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from agent.demonstrations.actions import describe_mapping
from agent.demonstrations.store import Entry, Index
from agent.emulator.atari import FRAME_SKIP


def summarize(index: Index) -> dict[str, Any]:
    actions = index.action_set()
    return {
        "format_version": index.format_version,
        "game": index.game,
        "actions": list(actions),
        "digest": index.digest(actions),
        "steps": sum(entry.steps for entry in index.episodes),
        "action_counts": dict.fromkeys(actions, 0) | index.action_counts(),
        "episodes": [
            {"number": number, **entry.model_dump(exclude={"key"}), "retiming_steps": _retiming_steps(entry)}
            for number, entry in enumerate(index.episodes, 1)
        ],
    }


def print_episodes(index: Index, entries: Iterable[Entry]) -> None:
    entries = list(entries)
    searched = any(entry.retiming_frames for entry in entries)
    table = Table(box=None, pad_edge=False)
    retiming_titles = ["original score", "re-timed score", "search steps"] if searched else []
    for title in ["#", "source", "form", "ends", "steps", "score", *retiming_titles]:
        table.add_column(title, justify="left" if title in ("source", "form", "ends") else "right", overflow="fold")
    numbers = {entry.key: number for number, entry in enumerate(index.episodes, 1)}
    for entry in entries:
        figures = [entry.steps, entry.score]
        if entry.retimed_score is not None:
            figures += [entry.original_score, entry.retimed_score, _retiming_steps(entry)]
        source = Text("".join(letter if letter.isprintable() else "?" for letter in entry.source))
        ends = "game over" if entry.terminated else "mid-game"
        table.add_row(str(numbers[entry.key]), source, entry.form, ends, *(f"{figure:.10g}" for figure in figures))
    if entries:
        console = Console(highlight=False)
        console.width = console.width if console.is_terminal else 200
        console.print(table)


def print_totals(index: Index) -> None:
    steps = sum(entry.steps for entry in index.episodes)
    episodes = f"{len(index.episodes)} episode{'s' * (len(index.episodes) != 1)}"
    print(f"{index.game}: {episodes}, {steps:,} steps. Action set: {','.join(index.action_set())}")


def print_action_counts(index: Index) -> None:
    counts, actions = index.action_counts(), index.action_set()
    for name, count in (dict.fromkeys(actions, 0) | counts).items():
        print(f"  {name:<14}{count:>10,}{count / sum(counts.values()):>8.1%}")
    if mapping := describe_mapping(counts, actions):
        print(mapping)


def _retiming_steps(entry: Entry) -> int:
    return entry.retiming_frames // FRAME_SKIP
