"""Bring files into a folder of demonstrations: read, check, re-time, and only then store."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from agent.demonstrations.actions import choose_actions, count_actions, describe_mapping, total_counts, used_actions
from agent.demonstrations.episode import Episode
from agent.demonstrations.log import Log
from agent.demonstrations.notices import tell
from agent.demonstrations.readers.formats import read_files
from agent.demonstrations.replay import CheckedLog, check_log, replay_steps
from agent.demonstrations.retiming.search import Retiming, retime
from agent.demonstrations.store import Entry, Index, Store
from agent.emulator.atari import FRAME_SKIP
from agent.emulator.games import resolve_game
from agent.emulator.workers import core_count, in_parallel, process_pool
from auxreward.errors import AuxRewardError
from auxreward.terminal import progress_bar

KEPT_SHARE = 0.9
"""A re-timed form replaces the original if it follows this much of it, and keeps this much of its score."""


@dataclass(frozen=True)
class Imported:
    added: list[Entry]
    index: Index


def import_files(
    paths: Sequence[Path],
    game: str,
    folder: Path,
    *,
    retime_effort: float = 1.0,
    actions: str | None = None,
    minimal_ids: bool = False,
) -> Imported:
    """`retime_effort` scales the search's budget, and 0 turns re-timing off. `actions` changes the folder's set."""
    if not paths:
        raise AuxRewardError("name one or more files to import.")
    if not 0 <= retime_effort <= 1000:
        raise AuxRewardError("--effort must be from 0 to 1000.")
    game = resolve_game(game)
    store = Store(folder)
    index = store.index_for(game)
    if actions:
        # A mistake in the list should not wait for the replays.
        choose_actions(actions, game, {})
    episodes, logs = _read_new(paths, index, retime_effort, minimal_ids)
    counts = [count_actions(episode.frame_actions()) for episode in episodes.values()]
    stored_counts = {name: FRAME_SKIP * count for name, count in index.action_counts().items()}
    names = index.actions
    if actions or not names:
        names = choose_actions(actions or "used", game, total_counts([stored_counts, *counts]))
    if retime_effort:
        episodes |= _retimed(
            game, {key: log for key, log in logs.items() if log.episode.form == "sampled"}, names, retime_effort
        )
    if episodes or names != index.actions:
        index = store.put(game, episodes, names)
    if retime_effort == 1 and any(episode.form == "sampled" for episode in episodes.values()):
        tell("Sampled episodes can be learned from. --effort 2 searches longer, but seldom helps a paddle game.")
    if mapping := describe_mapping(index.action_counts(), names):
        tell(f"{mapping} To change the set: python -m agent.demos actions --help")
    return Imported([entry for entry in index.episodes if entry.key in episodes], index)


def _read_new(
    paths: Sequence[Path], index: Index, retime_effort: float, minimal_ids: bool
) -> tuple[dict[str, Episode], dict[str, CheckedLog]]:
    """By key, the episodes that the folder lacks, and the logs that some of them come from."""
    # A log that is not at the agent's pace yet gets another search if this one is its first, or of another effort.
    settled = [
        entry
        for entry in index.episodes
        if entry.form != "sampled" or not retime_effort or (entry.retiming_frames and retime_effort == 1)
    ]
    known = {entry.key for entry in settled} | {entry.digest for entry in settled}
    items = list(read_files(paths, index.game, minimal_ids=minimal_ids))
    checked = iter(_check_logs(index.game, [item for item in items if isinstance(item, Log)]))
    episodes, logs = {}, {}
    for item in items:
        log = next(checked) if isinstance(item, Log) else item
        episode = log.episode if isinstance(log, CheckedLog) else log
        digest = episode.digest()
        key = log.key if isinstance(log, CheckedLog) else f"pictures {digest}"
        if known & {key, digest}:
            tell(f"{episode.source} is in the folder already.")
            continue
        known |= {key, digest}
        episodes[key] = episode
        if isinstance(log, CheckedLog):
            logs[key] = log
            for note in log.notes:
                tell(note)
    return episodes, logs


def _check_logs(game: str, logs: list[Log]) -> list[CheckedLog]:
    if not logs:
        return []
    # Longest first, so that the cores finish together.
    order = sorted(range(len(logs)), key=lambda number: -len(logs[number].actions))
    checked = {}
    with progress_bar() as bar:
        task = bar.add_task("Checking by replay", total=sum(len(log.actions) for log in logs), status="frames")
        for number, result in zip(order, in_parallel(check_log, ((game, logs[n]) for n in order)), strict=True):
            checked[number] = result
            bar.advance(task, len(logs[number].actions))
    return [checked[number] for number in range(len(logs))]


def _retimed(game: str, logs: dict[str, CheckedLog], actions: tuple[str, ...], effort: float) -> dict[str, Episode]:
    """Each log's search is led by a thread, and all share one pool, so the cores are busy for one log or for many."""
    if not logs:
        return {}
    with (
        TemporaryDirectory() as scratch,
        progress_bar() as bar,
        ThreadPoolExecutor(core_count()) as leaders,
        process_pool(min(core_count(), 2 * len(logs))) as pool,
    ):
        positions = dict.fromkeys(logs, 0)
        task = bar.add_task("Re-timing", total=sum(len(log.frames) for log in logs.values()), status="frames")

        def lead(key: str) -> Episode:
            def show(position: int) -> None:
                positions[key] = position
                bar.update(task, completed=sum(positions.values()))

            log = logs[key]
            # What this log needs stays in, even if the folder's set lacks it. Such steps are mapped when they are read.
            choices = tuple(dict.fromkeys([*actions, *used_actions(game, count_actions(log.frames))]))
            track_file = Path(scratch, key)
            found = retime(game, log.frames, choices, pool=pool, track_file=track_file, effort=effort, on_progress=show)
            track_file.unlink()
            episode = pool.submit(_better_form, game, log, found).result()
            show(len(log.frames))
            if episode.form == "sampled":
                tell(
                    f"{episode.source}: re-timing followed {found.followed:.0%} of it and scored {found.score:g} of "
                    f"{episode.score:g}, so the original play is kept whole, sampled every fourth frame."
                )
            return episode

        longest_first = sorted(logs, key=lambda key: -len(logs[key].frames))
        return dict(zip(longest_first, leaders.map(lead, longest_first), strict=True))


def _better_form(game: str, log: CheckedLog, found: Retiming) -> Episode:
    episode, original_score = log.episode, log.episode.score
    least_score = original_score - (1 - KEPT_SHARE) * abs(original_score)
    if len(found.actions) and found.followed >= KEPT_SHARE and found.score >= least_score:
        episode = replay_steps(game, episode.source, found.noops, found.actions)
    return replace(
        episode,
        original=log.frames,
        original_score=original_score,
        retiming_frames=found.frames_spent,
        retimed_score=found.score,
    )
