"""Games and their actions, by name."""

import difflib
from collections.abc import Iterable
from functools import cache

from ale_py import Action, ALEInterface, LoggerMode, roms

from auxreward.errors import AuxRewardError
from auxreward.manifest import game_id

ALE_ACTIONS = tuple(Action(index) for index in range(18))
ACTION_NAMES = tuple(action.name for action in ALE_ACTIONS)
NOOP = ACTION_NAMES.index("NOOP")
FIRE = ACTION_NAMES.index("FIRE")

_SERVE_FRAMES = 600
_IDLE_FRAMES = 6000


def resolve_game(name: str) -> str:
    """The ROM id for any usual spelling of a game's name."""
    games = {rom.replace("_", ""): rom for rom in roms.get_all_rom_ids()}
    wanted = game_id(name).replace("_", "")
    if wanted in games:
        return str(games[wanted])
    close = [games[match] for match in difflib.get_close_matches(wanted, games)]
    hint = f"Did you mean {' or '.join(close)}?" if close else "Name an ALE game, such as breakout or ALE/Pong-v5."
    raise AuxRewardError(f"unknown game {name!r}. {hint}")


def action_ids(names: Iterable[str]) -> list[int]:
    """ALE's full-action-set ids for action names."""
    names = list(names)
    if unknown := [name for name in names if name not in ACTION_NAMES]:
        raise AuxRewardError(f"unknown action {unknown[0]!r}. ALE's actions are {', '.join(ACTION_NAMES)}.")
    return [ACTION_NAMES.index(name) for name in names]


def power_on(game: str) -> ALEInterface:
    """A deterministic emulator at the game's true start, where every action log begins."""
    ALEInterface.setLoggerMode(LoggerMode.Error)
    rom = roms.get_rom_path(resolve_game(game))
    assert rom is not None
    # ALE ends the process on the two-player ROMs that it ships but cannot run.
    if ALEInterface.isSupportedROM(rom) is None:
        raise AuxRewardError(f"ALE cannot run {game} for one player. Choose another game.")
    ale = ALEInterface()
    ale.setInt("random_seed", 0)
    ale.setFloat("repeat_action_probability", 0.0)
    ale.loadROM(rom)
    ale.reset_game()
    return ale


@cache
def minimal_actions(game: str) -> tuple[str, ...]:
    return tuple(action.name for action in power_on(game).getMinimalActionSet())


@cache
def waits_for_fire(game: str) -> bool:
    """Whether an idle player soon scores or dies after one press of FIRE, and never without it."""
    ale = power_on(game)
    start, lives = ale.cloneState(), ale.lives()

    def happens(frames: int) -> bool:
        return any(ale.act(ALE_ACTIONS[NOOP]) or ale.lives() != lives or ale.game_over() for _ in range(frames))

    for _ in range(4):
        ale.act(ALE_ACTIONS[FIRE])
    if not happens(_SERVE_FRAMES):
        return False
    ale.restoreState(start)
    return not happens(_IDLE_FRAMES)
