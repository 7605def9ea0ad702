"""Runs, and the groups of them that differ in nothing but their seed."""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

from agent.runs.metrics import METRICS_FILE, read_metrics
from agent.runs.record import RunRecord, read_record
from auxreward.errors import AuxRewardError

# The seed, and settings that say where things are. The inputs' digests stand in for the latter.
_NOT_COMPARED = {"seed", "demos", "init", "like", "trunk", "game", "url", "reward_url", "reward_model"}
_NO_EFFECT = {"checkpoint_every", "patience", "threads"}


@dataclass(frozen=True)
class Run:
    folder: Path
    record: RunRecord
    lines: list[dict[str, Any]]

    @property
    def rewards(self) -> str:
        """Each reward version that it learned from, in order."""
        first = self.record.inputs.get("reward")
        if not first:
            return "none"
        used = [f"{first['name']}@{first['version']}", *(line.get("reward_model") for line in self.lines)]
        refs = [ref for ref, _ in groupby(filter(None, used))]
        return " then ".join([f"{refs[0]} ({first['digest'][:12]})", *refs[1:]])


@dataclass(frozen=True)
class Group:
    game: str
    command: str
    label: str
    runs: list[Run]


def find_runs(folders: Iterable[Path]) -> list[Run]:
    runs: dict[Path, Run] = {}
    for folder in folders:
        found = [(log.parent, read_record(log.parent)) for log in sorted(folder.rglob(METRICS_FILE))]
        if not any(record for _, record in found):
            raise AuxRewardError(f"there is no run in {folder}.")
        runs |= {path.resolve(): Run(path, record, read_metrics(path)) for path, record in found if record}
    if not runs:
        raise AuxRewardError("name at least one run folder.")
    return list(runs.values())


def group_runs(runs: Sequence[Run]) -> list[Group]:
    models = ((path, run) for run in runs if (path := run.folder / "q.onnx").exists())
    makers = {hashlib.sha256(path.read_bytes()).hexdigest(): run for path, run in models}
    families: dict[tuple[str, str], dict[tuple[str, int], list[Run]]] = defaultdict(lambda: defaultdict(list))
    repeats: Counter[tuple[str, int]] = Counter()
    for run in runs:
        recipe = json.dumps(_recipe(run, makers), sort_keys=True)
        # A second run of one seed is no further evidence, so it goes in a group of its own.
        repeats[same := (recipe, run.record.settings["seed"])] += 1
        families[run.record.inputs["game"], run.record.command][recipe, repeats[same]].append(run)
    groups = []
    for (game, command), family in sorted(families.items()):
        recipes = [json.loads(recipe) for recipe, _ in family]
        for recipe, ((_, repeat), members) in zip(recipes, family.items(), strict=True):
            groups.append(Group(game, command, _label(recipe, recipes) + f", repeat {repeat}" * (repeat > 1), members))
    return groups


def _recipe(run: Run, makers: Mapping[str, Run]) -> dict[str, Any]:
    inputs = run.record.inputs
    start = inputs.get("init_digest") or inputs.get("trunk_digest")
    # Each seed has a phase one of its own. They count as one start if they are in the report and were made alike.
    if (maker := makers.get(start or "")) and maker is not run:
        start = hashlib.sha256(json.dumps(_recipe(maker, {}), sort_keys=True).encode()).hexdigest()
    return {name: value for name, value in run.record.settings.items() if name not in _NOT_COMPARED | _NO_EFFECT} | {
        "reward": run.rewards,
        "start": start[:8] if start else "random",
        "demos": (inputs.get("demos_digest") or "none")[:8],
        "actions": ",".join(inputs["actions"]),
    }


def _label(recipe: dict[str, Any], family: list[dict[str, Any]]) -> str:
    """The method, and what sets this recipe apart from that method's others."""
    others = [other for other in family if other.get("method") == recipe.get("method")]
    apart = [f"{name}={value}" for name, value in recipe.items() if any(other.get(name) != value for other in others)]
    return ", ".join([recipe.get("method", "reward function"), *apart])
