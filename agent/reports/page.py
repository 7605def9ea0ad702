"""The report's content."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean, median
from typing import Any

import jinja2

from agent.evaluation.summary import Evaluation, mean_interval, read_evaluations
from agent.reports.charts import chart
from agent.reports.groups import Group, find_runs, group_runs
from agent.runs.scorecard import PAPER_TABLES, SCORECARD_FILE, Scorecard
from auxreward.errors import AuxRewardError
from auxreward.files import write_atomically

_CHARTS = [
    ("Phase one: score by checkpoint (the paper's Fig. 1)", "pretrain", "eval_scores", "updates", "sticky score"),
    ("Phase two: scores in training (Figs. 2 and 6)", "interact", "episode_scores", "steps", "raw score"),
    ("Phase two: periodic evaluation", "interact", "eval_scores", "steps", "sticky score"),
    ("Demonstrations' share of the batches (Fig. 7)", "interact", "demo_share", "steps", "share"),
]


def write_report(folders: Sequence[Path], out: Path) -> None:
    if out.suffix.lower() not in (".html", ".htm"):
        raise AuxRewardError(f"the report is a web page, so end --out with .html, unlike {out.name}.")
    groups = group_runs(find_runs(folders))
    games = {game: _game([each for each in groups if each.game == game]) for game in {each.game for each in groups}}
    pages = jinja2.Environment(loader=jinja2.PackageLoader("agent.reports", "."), autoescape=True)
    pages.filters["number"] = lambda value, digits: "–" if value is None else f"{value:,.{digits}f}"
    out.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(out, pages.get_template("report.html").render(games=sorted(games.items())).encode())


def _game(groups: list[Group]) -> dict[str, Any]:
    cards = [run.folder / SCORECARD_FILE for group in groups for run in group.runs]
    charts = {
        title: chart([group for group in groups if group.command == command], *axes)
        for title, command, *axes in _CHARTS
    }
    return {
        "groups": groups,
        "scores": [row for group in groups for row in score_rows(group)],
        "cards": {card.parent: Scorecard.model_validate_json(card.read_bytes()) for card in cards if card.exists()},
        "paper": PAPER_TABLES.get(groups[0].game),
        "charts": {title: picture for title, picture in charts.items() if picture},
    }


def score_rows(group: Group) -> Iterator[dict[str, Any]]:
    """One row for each way in which the runs' last networks were evaluated."""
    ways: dict[tuple[str, int, int, int], list[Evaluation]] = defaultdict(list)
    for run in group.runs:
        stored = (each for name in ("q.onnx", "reward.onnx") for each in read_evaluations(run.folder / name))
        by_way = {(each.protocol, each.episodes, each.max_frames, each.seed): each for each in stored}
        for way, result in by_way.items():
            ways[way].append(result)
    for _, results in sorted(ways.items()):
        scores = [score for result in results for score in result.scores]
        yield {
            "group": group,
            "way": results[0],
            "seeds": len(results),
            "mean": fmean(scores),
            "interval": mean_interval([result.mean for result in results] if len(results) > 1 else scores),
            "median": median(scores),
            "best": max(scores),
            "stalled": fmean(result.stalled for result in results),
        }
