"""Curves over training, with intervals over seeds."""

import base64
import io
import math
import textwrap
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from agent.evaluation.summary import mean_interval
from agent.reports.groups import Group

_MOST_POINTS = 50


def curve(group: Group, key: str) -> dict[int, list[float]]:
    """For each stretch of steps that every run has values in, by its end: each run's mean."""
    steps = max((line["step"] for run in group.runs for line in run.lines), default=0)
    every = group.runs[0].record.settings["eval_every" if key == "eval_scores" else "log_every"] or 1
    width = every * max(1, math.ceil(steps / every / _MOST_POINTS))
    means: dict[int, list[float]] = defaultdict(list)
    for run in group.runs:
        values: dict[int, list[float]] = defaultdict(list)
        for line in (line for line in run.lines if key in line):
            end = min(steps, max(1, math.ceil(line["step"] // every * every / width)) * width)
            values[end] += line[key] if isinstance(line[key], list) else [line[key]]
        for end, found in values.items():
            means[end].append(fmean(found))
    return {end: each for end, each in sorted(means.items()) if len(each) == len(group.runs)}


def chart(groups: Sequence[Group], key: str, x_label: str, y_label: str) -> str | None:
    """An SVG picture as a data URL, or None if no run has the key."""
    figure = Figure(figsize=(8, 3.6), layout="constrained")
    axes = figure.subplots()
    for index, group in enumerate(groups):
        if points := curve(group, key):
            label = textwrap.fill(f"{group.label} (seeds: {len(group.runs)})", 100).replace("$", r"\$")
            axes.plot(list(points), list(map(fmean, points.values())), f"C{index}.-", label=label)
            low, high = zip(*map(mean_interval, points.values()), strict=True)
            axes.fill_between(list(points), low, high, color=f"C{index}", alpha=0.2, linewidth=0)
    if not axes.lines:
        return None
    axes.set(xlabel=x_label, ylabel=y_label, xlim=(0, None))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower left", frameon=False, fontsize="small")
    figure.set_figheight(3.2 + 0.25 * len(axes.lines))
    picture = io.BytesIO()
    figure.savefig(picture, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(picture.getvalue()).decode()
