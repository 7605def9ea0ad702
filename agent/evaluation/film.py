"""An evaluated episode as a video, with the networks' values beside the game if they are asked for."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import cv2
import numpy as np

from agent.emulator.atari import FRAME_SKIP, Atari
from agent.emulator.video import write_video
from agent.evaluation.episodes import Episode, Policy
from auxreward.manifest import Frames, Values

_FRAMES_PER_SECOND = 60
_ZOOM = 2
_COLUMN_WIDTH = 230
_ROW_HEIGHT = 20
_TEXT, _BAR, _BEST_BAR = (235, 235, 235), (70, 80, 100), (40, 110, 210)

Columns = Mapping[str, tuple[Sequence[str], Policy]]
"""By title: a network's actions, and the network."""


def film_episode(path: Path, game: str, episode: Episode, columns: Columns) -> None:
    write_video(path, _pictures(game, episode, columns), fps=_FRAMES_PER_SECOND // FRAME_SKIP)


def _pictures(game: str, episode: Episode, columns: Columns) -> Iterator[Frames]:
    atari = Atari(game)
    episode.plan.start(atari)
    for action in episode.actions:
        atari.step(action)
        screen = atari.ale.getScreenRGB()
        if columns:
            screen = screen.repeat(_ZOOM, axis=0).repeat(_ZOOM, axis=1)
        panels = (
            _panel(title, names, ask(atari.stack[None])[0], len(screen)) for title, (names, ask) in columns.items()
        )
        yield np.hstack([screen, *panels])


def _panel(title: str, actions: Sequence[str], values: Values, height: int) -> Frames:
    """Bars run from the lowest value to the highest, since Q-values differ little beside their size."""
    panel = np.full((height, _COLUMN_WIDTH, 3), 20, np.uint8)

    def write(text: str, x: int, row: int) -> None:
        cv2.putText(panel, text, (x, row * _ROW_HEIGHT + 15), cv2.FONT_HERSHEY_SIMPLEX, 0.42, _TEXT, 1, cv2.LINE_AA)

    write(title, 10, 0)
    shares = (values - values.min()) / (np.ptp(values) or 1)
    for row, (action, value, share) in enumerate(zip(actions, values, shares, strict=True), 1):
        top, end = row * _ROW_HEIGHT + 2, 8 + round(float(share) * (_COLUMN_WIDTH - 16))
        panel[top : top + _ROW_HEIGHT - 2, 6:end] = _BEST_BAR if share == 1 else _BAR
        write(action, 10, row)
        write(f"{value:.3f}", _COLUMN_WIDTH - 70, row)
    return panel
