"""Evaluate an exported or served network on all cores."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median

from agent.emulator.video import check_video_path
from agent.emulator.workers import core_count, in_parallel
from agent.evaluation.episodes import Episode, EpisodePlan, Policy, play_episodes
from agent.evaluation.film import film_episode
from agent.evaluation.settings import EvaluateSettings
from agent.evaluation.summary import Evaluation, mean_interval, store_evaluation
from agent.learning.sources import LoadedModel, load_model_file, one_game, playable
from auxreward import RewardClient
from auxreward.catalog import ModelVersion
from auxreward.manifest import Kind, Manifest
from auxreward.terminal import progress_bar


@dataclass(frozen=True)
class _Served:
    """Pinned to a version, so that a swap cannot change it half-way."""

    name: str
    digest: str
    manifest: Manifest
    version: ModelVersion
    url: str | None


def evaluate(settings: EvaluateSettings) -> Evaluation:
    if settings.video:
        check_video_path(settings.video)
    model = load_model_file(settings.network) if settings.network else _served(settings.q_url, settings.q_model, "q")
    reward = _served(settings.reward_url, settings.reward_model, "reward") if settings.shows_rewards else None
    one_game({each.name: each.manifest.game for each in (model, reward) if each})
    plans = [EpisodePlan(settings.protocol, n, settings.seed, settings.max_frames) for n in range(settings.episodes)]
    groups = min(len(plans), settings.processes or core_count())
    episodes: list[Episode] = []
    with progress_bar() as bar:
        task = bar.add_task("evaluate", total=len(plans), status="")
        for played in in_parallel(_play, [(model, plans[first::groups]) for first in range(groups)]):
            episodes += played
            bar.update(task, completed=len(episodes), status=f"mean {fmean(each.score for each in episodes):,.1f}")
    episodes.sort(key=lambda episode: episode.plan.number)
    if settings.video:
        typical = sorted(episodes, key=lambda episode: episode.score)[len(episodes) // 2]
        _film(settings.video, typical, model, reward)
    scores = [episode.score for episode in episodes]
    result = Evaluation(
        model=model.name,
        digest=model.digest,
        game=model.manifest.game,
        protocol=settings.protocol,
        seed=settings.seed,
        max_frames=settings.max_frames,
        episodes=len(scores),
        mean=fmean(scores),
        interval=mean_interval(scores),
        median=median(scores),
        best=max(scores),
        stalled=fmean(episode.stalled for episode in episodes),
        scores=scores,
    )
    if settings.network and settings.network.is_dir() and os.access(settings.network, os.W_OK):
        store_evaluation(settings.network, result)
    return result


def _served(url: str | None, reference: str | None, kind: Kind) -> _Served:
    with RewardClient(url) as client:
        version = client.resolve(reference, kind)
    return _Served(version.ref, version.digest, playable(version.manifest, version.ref), version, url)


@contextmanager
def _policy(model: LoadedModel | _Served) -> Iterator[Policy]:
    if isinstance(model, LoadedModel):
        from auxreward.runtime import Session

        yield Session(model.data).run
    else:
        with RewardClient(model.url, model=model.version) as client:
            ask = client.q_values if model.manifest.kind == "q" else client.rewards
            yield lambda stacks: ask(stacks).values


def _play(model: LoadedModel | _Served, plans: Sequence[EpisodePlan]) -> list[Episode]:
    with _policy(model) as policy:
        return list(play_episodes(policy, model.manifest, plans))


def _film(path: Path, episode: Episode, model: LoadedModel | _Served, reward: _Served | None) -> None:
    shown = {f"Rewards of {reward.name}": reward, "The player's values": model} if reward else {}
    with ExitStack() as stack:
        columns = {title: (each.manifest.actions, stack.enter_context(_policy(each))) for title, each in shown.items()}
        film_episode(path, model.manifest.game, episode, columns)
