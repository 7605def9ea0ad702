"""Add a sweep's finished runs to results.json, and remake the manual's tables and plot from that file."""

import json
import re
from itertools import groupby
from pathlib import Path
from statistics import fmean, median
from typing import Annotated, Any

import tyro
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from agent.demonstrations.store import Store
from agent.demonstrations.summary import summarize
from agent.evaluation.summary import mean_interval, read_evaluations
from agent.reports.groups import Run, find_runs
from agent.runs.flags import read_toml
from agent.runs.scorecard import PAPER_TABLES, SCORECARD_FILE
from agent.sweeps.spec import SweepSpec
from auxreward.terminal import clear_errors

HERE = Path(__file__).parent
RESULTS = HERE / "results.json"
PAGE = HERE.parents[1] / "docs" / "results.md"
SWEEP = SweepSpec(**read_toml(HERE / "sweep.toml"))
GOALS = {"breakout": 120, "montezuma_revenge": 9_000, "pong": 15, "private_eye": 95_000, "pitfall": 6_464}
PLOTTED = ["guided", "short", "paper", "dqfd", "pddqn"]
PAPERS_BEST_EPISODES = {
    "breakout": {"paper": "30", "dqfd": "60", "pddqn": "under 30"},
    "montezuma_revenge": {"paper": "about 9,000", "dqfd": "6,000", "pddqn": "0"},
}
METHOD_OF_COMMAND = {"fit_reward": "cloning", "pretrain": "phase_one"}

Results = dict[str, dict[str, Any]]


def main(sweeps: Annotated[tuple[Path, ...], tyro.conf.Positional] = (), machine: str = "") -> None:
    """Publish results.

    Args:
        sweeps: The `out` folders of sweep.toml. Their runs replace those of the same game, method and seed.
        machine: What they ran on, in a few words.
    """
    results: Results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {"rewards": {}, "runs": {}}
    for sweep in sweeps:
        for run in find_runs([sweep]):
            collect(results, run, run.folder.relative_to(sweep).parts, machine)
    sections = [
        f'"{name}": {{\n' + ",\n".join(f"{json.dumps(key)}: {json.dumps(rows[key])}" for key in sorted(rows)) + "\n}"
        for name, rows in results.items()
    ]
    RESULTS.write_text("{\n" + ",\n".join(sections) + "\n}\n")
    PAGE.write_text(filled(PAGE.read_text(), results))
    plot(results).savefig(PAGE.with_suffix(".png"), dpi=110)


def collect(results: Results, run: Run, place: tuple[str, ...], machine: str) -> None:
    settings, game = run.record.settings, place[0]
    if (card := run.folder / SCORECARD_FILE).exists():
        episodes = summarize(Store(Path(settings["demos"])).index())["episodes"]
        demos = {"scores": [each["score"] for each in episodes]}
        demos["retiming_steps"] = sum(each["retiming_steps"] for each in episodes)
        results["rewards"][game] = json.loads(card.read_text()) | {"demos": demos}
    asked = SWEEP.evaluate
    evaluations = {
        each.protocol: {"scores": [round(score) for score in each.scores], "stalled": round(each.stalled, 4)}
        for model in ("q.onnx", "reward.onnx")
        for each in read_evaluations(run.folder / model)
        if (each.episodes, each.max_frames, each.seed) == (asked.episodes, asked.max_frames, 0)
    }
    if evaluations.keys() >= set(asked.protocols):
        played = [round(score) for line in run.lines for score in line.get("episode_scores", ())]
        results["runs"][f"{game}/{METHOD_OF_COMMAND.get(run.record.command, place[1])}/{settings['seed']}"] = {
            **evaluations,
            "steps": settings.get("steps", 0),
            "updates": max(line["updates"] for line in run.lines),
            "best_in_training": max(played, default=None),
            "minutes": round(run.lines[-1]["seconds"] / 60, 1),
            "threads": settings["threads"],
            "machine": machine,
            "curve": [[line["step"], round(line["eval_score"], 1)] for line in run.lines if "eval_score" in line],
        }


def filled(page: str, results: Results) -> str:
    """The page, with the text between each pair of markers made anew."""
    makers = {
        "scores": scores,
        "baselines": baselines,
        "missing": missing,
        "help": help_given,
        "accuracy": accuracy,
        "f1": f1,
    }
    for name, make in makers.items():
        page = re.sub(rf"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", f"{make(results)}\n", page, count=1, flags=re.S)
    return page


def table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def seeds_of(results: Results, game: str, method: str) -> list[dict[str, Any]]:
    return [run for key, run in results["runs"].items() if key.startswith(f"{game}/{method}/")]


def scores(results: Results) -> str:
    def cells(runs: list[dict[str, Any]], protocol: str) -> list[str]:
        each = [run[protocol]["scores"] for run in runs]
        pooled = [score for one in each for score in one]
        low, high = mean_interval([fmean(one) for one in each] if each[1:] else pooled)
        digits = 1 if max(map(abs, pooled)) < 1000 else 0
        stalled = fmean(run[protocol]["stalled"] for run in runs)
        mean = f"**{fmean(pooled):,.{digits}f}** ({low:,.{digits}f} to {high:,.{digits}f})"
        return [mean, f"{median(pooled):,g}; {max(pooled):,}; {stalled:.0%}"]

    rows = [
        [game, f"`{method}`", str(len(runs)), *cells(runs, "noop"), *cells(runs, "sticky"), f"{minutes:.0f}"]
        for game, spec in SWEEP.games.items()
        for method in spec.methods or SWEEP.methods
        if (runs := seeds_of(results, game, method)) and (minutes := fmean(run["minutes"] for run in runs)) >= 0
    ]
    spread = "Median; best; stalled"
    return table(["Game", "Method", "Seeds", "`noop` mean", spread, "`sticky` mean", spread, "Minutes"], rows)


def baselines(results: Results) -> str:
    def cells(runs: list[dict[str, Any]]) -> list[str]:
        return [f"{runs[0]['updates']:,}", "; ".join(f"{run['best_in_training']:,}" for run in runs)]

    rows = [
        [game, f"`{method}`", *cells(runs), theirs]
        for game, of_game in PAPERS_BEST_EPISODES.items()
        for method, theirs in of_game.items()
        if (runs := seeds_of(results, game, method))
    ]
    return table(["Game", "Method", "Phase-two updates", "Best episode in training, by seed", "The paper's"], rows)


def missing(results: Results) -> str:
    # Cloning plays the game's one reward fit, whatever the seed.
    cells = {f"{cell.label}/{cell.name}/{0 if cell.name == 'cloning' else cell.seed}": cell for cell in SWEEP.cells()}
    left = [cell for key, cell in cells.items() if key not in results["runs"]]
    lines = [f"{len(cells) - len(left)} of the sweep's {len(cells)} trials have been run."]
    for game, of_game in groupby(sorted(left, key=lambda cell: cell.label), key=lambda cell: cell.label):
        names = dict.fromkeys(cell.name for cell in of_game if not seeds_of(results, game, cell.name))
        lines += [f"- No run yet on {game}: {', '.join(f'`{name}`' for name in names)}."] if names else []
    return "\n".join(lines)


def rewards_in_order(results: Results) -> list[tuple[str, dict[str, Any]]]:
    return [(game, results["rewards"][game]) for game in SWEEP.games if game in results["rewards"]]


def help_given(results: Results) -> str:
    rows = []
    for game, card in rewards_in_order(results):
        played, progress = card["demos"]["scores"], card["progress"]
        shown = f"{played[0]:,g}" if len(played) == 1 else f"{min(played):,g} to {max(played):,g} ({len(played)} games)"
        route = ["none", "0", ""]
        if progress:
            route = [f"{progress['journey_steps']:,} steps, {progress['waypoints']:,} waypoints"]
            route += [f"{progress['emulator_steps']:,}", f"{progress['accuracy']:.1%}"]
        rows.append([game, shown, f"{card['demos']['retiming_steps']:,}", *route])
    header = ["Game", "Demonstrated score", "Steps to re-time", "Journey", "Steps to fit progress", "Placed within 8"]
    return table(header, rows)


def accuracy(results: Results) -> str:
    keys = ["accuracy", "commonest_action_accuracy", "repeat_last_action_accuracy", "accuracy_on_changes"]
    rows = [
        [game, f"{card['train_steps']:,}; {card['test_steps']:,}", card["held_out"]]
        + [f"{card[key]:.4f}" for key in keys]
        + [str(PAPER_TABLES[game].accuracy) if game in PAPER_TABLES else ""]
        for game, card in rewards_in_order(results)
    ]
    header = ["Game", "Steps fitted; held out", "Held out", "Accuracy", "Commonest action", "Last action"]
    return table([*header, "Where it changes", "The paper"], rows)


def f1(results: Results) -> str:
    def shown(value: float | None) -> str:
        return "" if value is None else f"{value:.2f}"

    def papers(game: str) -> str:
        return shown(PAPER_TABLES[game].weighted_f1 if game in PAPER_TABLES else None)

    cards = rewards_in_order(results)
    actions = list(dict.fromkeys(action for _, card in cards for action in card["f1"]))
    rows = [
        [game, *(shown(card["f1"].get(action)) for action in actions), shown(card["weighted_f1"]), papers(game)]
        for game, card in cards
    ]
    return table(["Game", *actions, "Weighted", "The paper"], rows)


def plot(results: Results) -> Figure:
    games = [game for game in GOALS if any(seeds_of(results, game, method) for method in PLOTTED)]
    figure = Figure(figsize=(2.7 * len(games), 3), layout="constrained")
    for game, axes in zip(games, figure.subplots(1, len(games), squeeze=False)[0], strict=True):
        for colour, method in enumerate(PLOTTED):
            for seed, run in enumerate(seeds_of(results, game, method)):
                axes.plot(*zip(*run["curve"], strict=True), f"C{colour}.-", label=None if seed else method)
        axes.axhline(GOALS[game], color="grey", linestyle="--", label="goal")
        axes.set(title=game, xlabel="steps", xlim=(0, None), ylim=(min(0, axes.get_ylim()[0]), None))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.spines[["top", "right"]].set_visible(False)
    named = {line.get_label(): line for axes in figure.axes for line in axes.get_legend_handles_labels()[0]}
    figure.legend(handles=list(named.values()), loc="outside lower center", ncols=len(named), frameon=False)
    figure.axes[0].set_ylabel("sticky score")
    return figure


if __name__ == "__main__":
    with clear_errors():
        tyro.cli(main)
