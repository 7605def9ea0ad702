"""Fill a folder with scripted play."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np

from agent.demonstrations.episode import Episode
from agent.demonstrations.frames import open_frames
from agent.demonstrations.players import PLAYERS
from agent.demonstrations.store import Entry, Store
from agent.emulator.atari import MAX_NOOPS, Atari, Step
from agent.emulator.games import FIRE, resolve_game
from agent.emulator.workers import in_parallel
from auxreward.errors import AuxRewardError
from auxreward.manifest import Frames
from auxreward.terminal import progress_bar

MAX_STEPS = 10_000_000


def generate_demonstrations(game: str, folder: Path, steps: int, seed: int = 0) -> list[float]:
    """Make the folder hold the first `steps` steps of the seed's games, and return the complete games' scores."""
    game = resolve_game(game)
    if game not in PLAYERS:
        raise AuxRewardError(
            f"there is a scripted player for {' and '.join(PLAYERS)}, but not for {game}. "
            "Play it with python -m agent.demos record, or import a log."
        )
    if not 0 < steps <= MAX_STEPS or seed < 0:
        raise AuxRewardError(f"--steps must be from 1 to {MAX_STEPS:,}, and --seed 0 or more.")
    store = Store(folder)
    index = store.index_for(game)
    actions = index.actions or PLAYERS[game].actions
    stored = {entry.key: entry for entry in index.episodes}
    games: list[Entry] = []
    left = steps
    while left > 0 and (entry := stored.get(_key(seed, len(games)))) and (entry.terminated or entry.steps >= left):
        games.append(entry)
        left -= entry.steps

    def jobs() -> Iterator[tuple[str, int, int, int]]:
        for number in count(len(games)):
            if left <= 0:
                return
            yield game, seed, number, left

    with progress_bar() as bar, closing(in_parallel(play_game, jobs(), ahead=2)) as played:
        task = bar.add_task(f"Scripted {game}", total=steps, completed=min(steps, steps - left), status="")
        while left > 0:
            episode, frames = next(played)
            key, episode = _key(seed, len(games)), _shortened(episode, left)
            store.put(game, {key: episode}, actions)
            with store.locked() as index:
                open_frames(store, index, {key: frames[: left + 1]})
            games.append(next(entry for entry in index.episodes if entry.key == key))
            left -= len(episode.actions)
            bar.advance(task, len(episode.actions))
    return [entry.score for entry in games if entry.terminated]


def play_game(game: str, seed: int, number: int, max_steps: int) -> tuple[Episode, Frames]:
    """One game of a seed's series, with its frames."""
    random = np.random.default_rng([seed, number])
    noops = int(random.integers(1, MAX_NOOPS + 1))
    player, atari = PLAYERS[game](random), Atari(game)
    first_frame = atari.reset(noops)[-1]
    actions: list[int] = []
    steps: list[Step] = []
    steps_since_reward = 0
    while len(steps) < max_steps and not (steps and (steps[-1].terminated or steps[-1].truncated)):
        action = player.act(atari.ale.getRAM().tolist(), steps_since_reward)
        actions.append(FIRE if player.serves and (not steps or steps[-1].life_lost) else action)
        steps.append(atari.step(actions[-1]))
        steps_since_reward = 0 if steps[-1].reward else steps_since_reward + 1
    episode = Episode.played(f"scripted (seed {seed}, game {number + 1})", noops, actions, steps)
    return episode, np.stack([first_frame, *(step.frame for step in steps)])


def _key(seed: int, number: int) -> str:
    return f"scripted {seed} {number}"


def _shortened(episode: Episode, steps: int) -> Episode:
    return replace(
        episode,
        actions=episode.actions[:steps],
        rewards=episode.rewards[:steps],
        life_lost=episode.life_lost[:steps],
        terminated=episode.terminated and len(episode.actions) <= steps,
    )
