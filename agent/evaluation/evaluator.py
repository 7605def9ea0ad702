"""Evaluate an exported or served network on all cores."""

import os
from collections.abc import Iterator, Sequence
from statistics import fmean, median

from agent.emulator.atari import FRAME_SKIP, Atari
from agent.emulator.video import check_video_path, write_video
from agent.emulator.workers import core_count, in_parallel
from agent.evaluation.episodes import Episode, EpisodePlan, play_episodes
from agent.evaluation.settings import EvaluateSettings
from agent.evaluation.summary import Evaluation, mean_interval, store_evaluation
from agent.learning.sources import LoadedModel, load_model_file, playable
from auxreward import RewardClient
from auxreward.catalog import ModelVersion
from auxreward.manifest import Frames
from auxreward.terminal import progress_bar

_FRAMES_PER_SECOND = 60


def evaluate(settings: EvaluateSettings) -> Evaluation:
    if settings.video:
        check_video_path(settings.video)
    model = _find_model(settings)
    plans = [EpisodePlan(settings.protocol, n, settings.seed, settings.max_frames) for n in range(settings.episodes)]
    groups = min(len(plans), settings.processes or core_count())
    episodes: list[Episode] = []
    with progress_bar() as bar:
        task = bar.add_task("evaluate", total=len(plans), status="")
        for played in in_parallel(_play, [(model, settings.q_url, plans[first::groups]) for first in range(groups)]):
            episodes += played
            bar.update(task, completed=len(episodes), status=f"mean {fmean(each.score for each in episodes):,.1f}")
    episodes.sort(key=lambda episode: episode.plan.number)
    if settings.video:
        typical = sorted(episodes, key=lambda episode: episode.score)[len(episodes) // 2]
        write_video(settings.video, _pictures(model.manifest.game, typical), fps=_FRAMES_PER_SECOND // FRAME_SKIP)
    scores = [episode.score for episode in episodes]
    result = Evaluation(
        model=model.ref if isinstance(model, ModelVersion) else model.name,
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


def _find_model(settings: EvaluateSettings) -> LoadedModel | ModelVersion:
    if settings.network:
        return load_model_file(settings.network)
    with RewardClient(settings.q_url) as client:
        # Pinned, so that a swap cannot change the player half-way.
        version = client.resolve(settings.q_model, "q")
    playable(version.manifest, version.ref)
    return version


def _play(model: LoadedModel | ModelVersion, url: str | None, plans: Sequence[EpisodePlan]) -> list[Episode]:
    if isinstance(model, LoadedModel):
        from auxreward.runtime import Session

        return list(play_episodes(Session(model.data).run, model.manifest, plans))
    with RewardClient(url, model=model) as client:
        return list(play_episodes(lambda stacks: client.q_values(stacks).values, model.manifest, plans))


def _pictures(game: str, episode: Episode) -> Iterator[Frames]:
    atari = Atari(game)
    episode.plan.start(atari)
    for action in episode.actions:
        atari.step(action)
        yield atari.ale.getScreenRGB()
