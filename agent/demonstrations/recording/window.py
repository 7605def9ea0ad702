"""The recorder's window and its loop."""

import os
from pathlib import Path

import pygame

from agent.demonstrations.actions import choose_actions, nearest_columns
from agent.demonstrations.recording.controls import HELP, STICK, Control, Controls
from agent.demonstrations.recording.take import Take
from agent.demonstrations.store import Index, Store
from agent.emulator.games import ACTION_NAMES, NOOP, action_ids, minimal_actions, resolve_game
from auxreward.errors import AuxRewardError

_FRAMES_PER_SECOND = 60
_SPEEDS = (1.0, 0.5, 0.25)
_SCREEN_SIZE = (720, 630)
_PANEL_WIDTH = 430
_BACKGROUND, _TEXT, _FAINT, _ACCENT = "#16181d", "#f0f0f0", "#9aa0ab", "#ffc94d"


def record(game: str, folder: Path, *, go_on_from: int | None = None, actions: str | None = None) -> Index:
    """Record until the user quits. `go_on_from` is an episode's number, and `actions` changes the folder's set."""
    game, store = resolve_game(game), Store(folder)
    index = store.index_for(game)
    if actions:
        choose_actions(actions, game, {})
    recorder = Recorder(store, game, Take(store, game, None if go_on_from is None else index.episode(go_on_from)))
    try:
        recorder.run()
    except KeyboardInterrupt:
        pass
    finally:
        recorder.take.close()
        pygame.quit()
    index = store.index_for(game)
    if index.episodes and (actions or not index.actions):
        index = store.put(game, {}, choose_actions(actions or "used", game, index.action_counts()))
    return index


class Recorder:
    def __init__(self, store: Store, game: str, take: Take) -> None:
        self._store, self._game, self.take = store, game, take
        playable = minimal_actions(game)
        self._playable = [action_ids(playable)[column] for column in nearest_columns(playable)]
        self._controls = Controls()
        self._action, self._speed = NOOP, _SPEEDS[0]
        self._paused, self._running = True, True

    def run(self) -> None:
        window, clock = _open_window(self._game), pygame.time.Clock()
        fonts = pygame.font.Font(None, 44), pygame.font.Font(None, 24)
        while self._running:
            for event in pygame.event.get():
                self._paused |= event.type == pygame.WINDOWFOCUSLOST
                for control in self._controls.handle(event):
                    self._obey(control)
            self._advance()
            self.take.save_if_due()
            self._draw(window, *fonts)
            clock.tick(_FRAMES_PER_SECOND * self._speed)

    def _obey(self, control: Control) -> None:
        match control:
            case "quit":
                self._running = False
            case "pause":
                self._paused = not self._paused
            case "slow":
                self._speed = _SPEEDS[(_SPEEDS.index(self._speed) + 1) % len(_SPEEDS)]
            case "rewind":
                self._paused = True
                self.take.rewind_step()
            case "next":
                self.take.close()
                self.take, self._paused = Take(self._store, self._game), True
            case _ if control in STICK:
                self._paused = False

    def _advance(self) -> None:
        take = self.take
        if self._controls.is_held("rewind"):
            take.rewind_step()
        elif not take.between_steps:
            take.play_frame(self._action)
        elif not (self._paused or take.game_over):
            self._action = self._playable[self._controls.take_action()]
            take.play_frame(self._action)

    def _status(self) -> str:
        if self._controls.is_held("rewind"):
            return "Rewinding"
        if self.take.game_over:
            return "Game over. Rewind, or press Enter."
        return "Paused. Move or fire to play." if self._paused else "Recording"

    def _draw(self, window: pygame.Surface, large: pygame.font.Font, small: pygame.font.Font) -> None:
        def write(text: str, x: int, y: int, colour: str = _TEXT, font: pygame.font.Font = small) -> None:
            window.blit(font.render(text, True, colour), (_SCREEN_SIZE[0] + 18 + x, y))

        window.fill(_BACKGROUND)
        screen = self.take.screen()
        picture = pygame.image.frombuffer(screen.tobytes(), (screen.shape[1], screen.shape[0]), "RGB")
        window.blit(pygame.transform.scale(picture.convert(), _SCREEN_SIZE), (0, 0))
        write(f"Score {self.take.score:,.0f}", 0, 22, font=large)
        write(self._status(), 0, 74, _ACCENT)
        write(f"Step {self.take.steps:,}     Speed {self._speed:.0%}     {ACTION_NAMES[self._action]}", 0, 106)
        for row, cells in enumerate([("", "Keyboard", "Gamepad"), *HELP]):
            for x, cell in zip((0, 130, 276), cells, strict=True):
                write(cell, x, 170 + 32 * row, _TEXT if row and x else _FAINT)
        write("Play is saved as you go.", 0, _SCREEN_SIZE[1] - 40, _FAINT)
        pygame.display.flip()


def _open_window(game: str) -> pygame.Surface:
    try:
        pygame.display.init()
        # With no display, SDL quietly draws to memory, and the command would wait for ever.
        if pygame.display.get_driver() in ("offscreen", "dummy") and "SDL_VIDEODRIVER" not in os.environ:
            raise pygame.error("there is no display")
        pygame.font.init()
        pygame.joystick.init()
        pygame.display.set_caption(f"auxreward: {game}")
        return pygame.display.set_mode((_SCREEN_SIZE[0] + _PANEL_WIDTH, _SCREEN_SIZE[1]))
    except pygame.error as error:
        raise AuxRewardError(f"cannot open a window: {error}. Record on a desktop, and copy the folder here.") from None
