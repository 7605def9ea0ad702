"""The sweep file, and the flags of `python -m agent.sweep`."""

from pathlib import Path
from typing import Annotated, Any

import tyro
from pydantic import Field

from agent.evaluation.settings import EvaluationLength, Protocol
from agent.learning.fields import Count, Seed, Settings, Weight
from agent.learning.methods import MethodName


class SweepFlags(Settings):
    """Run games x methods x seeds x reward versions. Run it again to go on where it stopped."""

    file: Annotated[Path, tyro.conf.Positional, tyro.conf.arg(metavar="FILE.toml")]
    """The sweep, as docs/sweeps.md describes it."""
    ray_address: str | None = None
    """A Ray cluster, as HOST:PORT or auto. If left out, trials run in local processes."""
    workers: Count | None = None
    """Local trials at a time. If left out, as many as the cores allow."""


class Overrides(Settings):
    pretrain: dict[str, Any] = Field(default_factory=dict)
    interact: dict[str, Any] = Field(default_factory=dict)


class Variant(Overrides):
    """A method with some settings changed, under a name of its own."""

    method: MethodName


class GameSpec(Overrides):
    demos: Path | None = None
    reward_models: list[str] = Field(default_factory=list)
    """If empty, the one served reward model for this game."""


class EvaluationSpec(EvaluationLength):
    protocols: tuple[Protocol, ...] = ("noop", "sticky")


class SweepSpec(Overrides):
    out: Path
    games: Annotated[dict[str, GameSpec], Field(min_length=1)]
    methods: Annotated[tuple[str, ...], Field(min_length=1)] = ("guided",)
    seeds: Annotated[tuple[Seed, ...], Field(min_length=1)] = (0,)
    reward_url: str | None = None
    variants: dict[Annotated[str, Field(pattern=r"^[a-z0-9_]+$")], Variant] = Field(default_factory=dict)
    evaluate: EvaluationSpec = EvaluationSpec()
    threads: Count = 1
    gpus: Weight = 0.0
    """The share of a GPU that a trial asks Ray for."""
