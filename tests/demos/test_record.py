import os
import shutil
import signal
import subprocess
import sys
import time
from itertools import groupby

import numpy as np
import pygame
import pytest

from agent.demonstrations.dataset import load_demonstrations
from agent.demonstrations.recording.controls import Controls
from agent.demonstrations.recording.take import Take
from agent.demonstrations.replay import replay_steps
from agent.demonstrations.scripted import play_game
from agent.demonstrations.store import Store
from agent.emulator.games import ACTION_NAMES


def play_steps(take, actions):
    for action in np.repeat(actions, 4):
        take.play_frame(action)


def only_episode(store):
    (entry,) = store.index().episodes
    return store.read(entry)


def test_a_mistake_is_rewound_and_a_recording_goes_on_later(tmp_path):
    store, good = Store(tmp_path), [1, 4, 4, 4, 4, *[0] * 50]
    take = Take(store, "breakout")
    play_steps(take, good[:2])
    screen = take.screen()
    play_steps(take, [3] * 40)
    take.play_frame(3)
    for _ in range(40):
        take.rewind_step()
    np.testing.assert_array_equal(take.screen(), screen)
    play_steps(take, good[2:10])
    take.close()
    take = Take(store, "breakout", store.index().episode(1))
    play_steps(take, good[10:])
    take.close()
    expected = replay_steps("breakout", "", 0, np.array(good, np.uint8))
    assert only_episode(store).digest() == expected.digest()
    assert take.score == expected.score > 0


def test_an_action_is_held_for_its_whole_step(tmp_path):
    take = Take(store := Store(tmp_path), "breakout")
    for action in [3, 4, 4, 4, 4, 3, 3, 3, 1]:
        take.play_frame(action)
    take.close()
    assert only_episode(store).actions.tolist() == [3, 4]


def test_going_on_from_other_play_leaves_it_as_it_was(tmp_path):
    store, scripted = Store(tmp_path), play_game("breakout", 0, 0, 20)[0]
    take = Take(store, "breakout", store.put("breakout", {"scripted": scripted}).episode(1))
    play_steps(take, [3])
    take.close()
    first, second = store.index().episodes
    assert (first.digest, second.steps, second.noops) == (scripted.digest(), 21, scripted.noops)


def test_gamepad_events_move_the_stick():
    controls = Controls()

    def after(kind, **details):
        controls.handle(pygame.event.Event(kind, instance_id=0, **details))
        return ACTION_NAMES[controls.take_action()]

    assert after(pygame.JOYAXISMOTION, axis=0, value=0.2) == "NOOP"
    assert after(pygame.JOYAXISMOTION, axis=0, value=-0.9) == "LEFT"
    assert after(pygame.JOYHATMOTION, value=(0, 1)) == "UPLEFT"
    assert after(pygame.JOYBUTTONDOWN, button=0) == "UPLEFTFIRE"
    assert after(pygame.JOYDEVICEREMOVED) == "NOOP"
    controls.handle(pygame.event.Event(pygame.JOYBUTTONDOWN, instance_id=0, button=1))
    assert after(pygame.JOYBUTTONUP, button=1) == "FIRE"
    assert ACTION_NAMES[controls.take_action()] == "NOOP"


@pytest.fixture(scope="module")
def display():
    if not (shutil.which("Xvfb") and shutil.which("xdotool")):
        pytest.skip("Xvfb and xdotool are not installed")
    arguments = ["Xvfb", "-displayfd", "1", "-screen", "0", "1200x700x24", "-nolisten", "tcp", "-noreset"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        yield os.environ | {"DISPLAY": f":{server.stdout.readline().strip()}", "SDL_VIDEODRIVER": "x11"}
        server.terminate()


class Window:
    """The real command, with real key presses."""

    def __init__(self, display, folder):
        self._display, self._store = display, Store(folder)
        arguments = [sys.executable, "-m", "agent.demos", "record", "--game", "breakout", "--out", folder]
        # A test run in the background of a shell would pass on its deafness to Ctrl-C.
        self.process = subprocess.Popen(
            arguments, env=display, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
        )

    def press(self, *arguments):
        subprocess.run(["xdotool", *arguments], env=self._display, check=True, timeout=60)

    def has_focus(self):
        title = subprocess.run(["xdotool", "getwindowfocus", "getwindowname"], env=self._display, capture_output=True)
        return title.stdout.strip() == b"auxreward: breakout"

    def saved(self):
        entries = self._store.index_for("breakout").episodes
        return entries[0].action_counts if entries else {}

    def wait_until(self, condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline and self.process.poll() is None
            time.sleep(0.05)

    def hold(self, key, action):
        self.press("keydown", key)
        self.wait_until(lambda: self.saved().get(action, 0) > 1)
        self.press("keyup", key)


@pytest.fixture
def window(display, tmp_path):
    window = Window(display, tmp_path)
    try:
        window.wait_until(window.has_focus)
        yield window
    finally:
        window.process.kill()
        window.process.wait()


def test_keys_are_recorded_and_rewound(window, tmp_path):
    window.hold("space", "FIRE")
    window.hold("Left", "LEFT")
    window.press("keydown", "BackSpace")
    window.wait_until(lambda: "LEFT" not in window.saved())
    window.press("keyup", "BackSpace", "key", "m")
    window.hold("Right", "RIGHT")
    window.press("key", "p", "key", "Escape")
    assert window.process.wait(60) == 0
    demos = load_demonstrations(tmp_path)
    pressed = [demos.actions[column] for column, _ in groupby(demos.episodes[0].actions) if column]
    assert pressed == ["FIRE", "RIGHT"]


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "crash"])
def test_play_outlives_the_process(window, tmp_path, ending):
    window.hold("space", "FIRE")
    window.process.send_signal(ending)
    assert window.process.wait(60) == (0 if ending == signal.SIGINT else -signal.SIGKILL)
    demos = load_demonstrations(tmp_path)
    assert demos.actions[demos.episodes[0].actions[0]] == "FIRE"


def test_the_disk_is_never_a_second_behind(tmp_path, monkeypatch):
    now, store = 0.0, Store(tmp_path)
    monkeypatch.setattr("agent.demonstrations.recording.take.time.monotonic", lambda: now)
    take = Take(store, "breakout")
    for frame in range(180):
        now = frame / 60
        take.play_frame(0)
        take.save_if_due()
        saved = sum(entry.steps for entry in store.index_for("breakout").episodes)
        assert frame - 4 * saved < 60
    take.close()
