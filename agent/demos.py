"""Record, import, fetch, generate, inspect and export demonstrations."""

import json as json_format
import os
import shlex
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import tyro
from tyro.conf import Positional

from auxreward.errors import AuxRewardError
from auxreward.terminal import clear_errors


@dataclass(frozen=True)
class ActionChoice:
    """A folder keeps the action set of its first import until one of these changes it."""

    actions: str | None = None
    """The action set: used (what the demonstrator really uses), minimal, full, or a list such as NOOP,FIRE,RIGHT."""
    like: str | None = None
    """Adopt this model's action set: a run, a file or a served reference."""
    url: str | None = None
    """The service that --like looks references up on. If left out, AUXREWARD_URL or http://127.0.0.1:8000."""

    def resolve(self, game: str) -> str | None:
        if self.like is None:
            return self.actions
        if self.actions is not None:
            raise AuxRewardError("--actions and --like both choose the action set. Pass one of them.")
        from agent.learning.sources import load_model, one_game

        model = load_model(self.like, self.url)
        one_game({model.name: model.manifest.game, "the folder": game})
        return ",".join(model.manifest.actions)


Choice = Annotated[ActionChoice, tyro.conf.arg(name="")]
_KEEP = ActionChoice()


def import_(
    files: Positional[list[Path]],
    game: str,
    out: Path,
    retime: bool = True,
    effort: float = 1.0,
    action_ids: Literal["full", "minimal"] = "full",
    choice: Choice = _KEEP,
) -> None:
    """Add action-log CSVs, atari-reset .demo files, Atari-HEAD trials or Minari datasets to a folder.

    Args:
        files: The format is told from each file's content.
        game: Such as breakout or ALE/Breakout-v5.
        out: The folder of demonstrations, new or not.
        retime: Search for a form of each per-frame log that an agent acting every fourth frame can follow.
        effort: A factor on the emulator steps that re-timing may spend.
        action_ids: Whether a CSV's numbers are ALE's 18 ids or indices into the game's minimal set.
    """
    from agent.demonstrations.importing import import_files
    from agent.demonstrations.summary import print_episodes, print_totals

    imported = import_files(
        files,
        game,
        out,
        retime_effort=effort if retime else 0,
        actions=choice.resolve(game),
        minimal_ids=action_ids == "minimal",
    )
    print_episodes(imported.index, imported.added)
    print_totals(imported.index)


def record(game: str, out: Path | None = None, resume: int | None = None, choice: Choice = _KEEP) -> None:
    """Play in a window, with keyboard or gamepad.

    Args:
        game: Such as breakout or ALE/Breakout-v5.
        out: The folder of demonstrations. If left out, demos/GAME.
        resume: Go on from the end of this episode, numbered as info shows it.
    """
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    from agent.demonstrations.recording import window
    from agent.emulator.games import resolve_game

    out = out or Path("demos", resolve_game(game))
    if window.record(game, out, go_on_from=resume, actions=choice.resolve(game)).episodes:
        print(f"Saved in {out}.")
        info(out)
    else:
        print("Nothing was played.")


def fetch(game: Positional[str], to: Path = Path(), out: Path | None = None, base_url: str | None = None) -> None:
    """Download OpenAI's atari-reset demonstration of a game.

    Args:
        game: montezuma_revenge, pitfall, pong or private_eye.
        to: The folder that the .demo file is saved in.
        out: Also import it into this folder of demonstrations.
        base_url: A mirror that holds the .demo files. If left out, the pinned commit on GitHub.
    """
    from agent.demonstrations import fetch as downloads

    path = downloads.fetch(game, to, base_url or downloads.BASE_URL)
    if out:
        import_([path], game, out)
    else:
        print(f"Saved {path}. Next: python -m agent.demos import {shlex.join([str(path), '--game', game])} --out DIR")


def generate(game: str, out: Path, steps: int = 40_000, seed: int = 0) -> None:
    """Make scripted play, for when you have no demonstrations yet.

    Args:
        game: breakout or pong.
        out: The folder of demonstrations, new or not.
        steps: Agent steps in all. The last game is cut short to fit.
        seed: Another seed adds other games.
    """
    from agent.demonstrations.scripted import generate_demonstrations
    from agent.demonstrations.store import Store
    from agent.demonstrations.summary import print_totals

    if scores := generate_demonstrations(game, out, steps, seed):
        print(f"The scripted player's mean score is {statistics.mean(scores):.1f}. Complete games: {len(scores)}.")
    print_totals(Store(out).index())


def info(folder: Positional[Path], json: tyro.conf.FlagCreatePairsOff[bool] = False) -> None:
    """Show each episode's source, steps and score, and the action counts.

    Args:
        folder: A folder of demonstrations.
        json: Print JSON.
    """
    from agent.demonstrations import summary
    from agent.demonstrations.store import Store

    index = Store(folder).index()
    if json:
        print(json_format.dumps(summary.summarize(index), indent=2))
    else:
        summary.print_episodes(index, index.episodes)
        summary.print_totals(index)
        summary.print_action_counts(index)


def actions(folder: Positional[Path], choice: Choice = _KEEP) -> None:
    """Show a folder's action set, or change it.

    Args:
        folder: A folder of demonstrations.
    """
    from agent.demonstrations.actions import choose_actions
    from agent.demonstrations.store import Store
    from agent.demonstrations.summary import print_action_counts, print_totals

    store = Store(folder)
    index = store.index()
    if wanted := choice.resolve(index.game):
        index = store.put(index.game, {}, choose_actions(wanted, index.game, index.action_counts()))
    print_totals(index)
    print_action_counts(index)


def export(
    folder: Positional[Path],
    out: Path,
    format: Literal["csv", "minari", "video", "npy"] | None = None,
    episode: int | None = None,
    stacks: int | Literal["all"] = 1024,
    original: tyro.conf.FlagCreatePairsOff[bool] = False,
) -> None:
    """Write action-log CSVs, a Minari dataset, a video or .npy frame stacks.

    Args:
        folder: A folder of demonstrations.
        out: A file, or a folder for Minari and for several CSVs.
        format: If left out, told from the ending of --out.
        episode: Only this one, numbered as info shows it.
        stacks: For npy: how many, spread evenly over the play. The default fits in one POST /reward.
        original: For csv and video: the logs as they were before re-timing.
    """
    from agent.demonstrations import export as exports

    count = None if stacks == "all" else stacks
    print(exports.export(folder, out, format, episode=episode, stacks=count, original=original))


def main() -> None:
    commands = (record, import_, fetch, generate, info, actions, export)
    with clear_errors():
        tyro.extras.subcommand_cli_from_dict(
            {command.__name__.rstrip("_"): command for command in commands},
            prog="python -m agent.demos",
            description=__doc__,
        )


if __name__ == "__main__":
    main()
