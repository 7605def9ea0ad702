import ale_py
import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation

from agent.emulator.atari import Atari
from agent.emulator.games import ACTION_NAMES, FIRE, NOOP, resolve_game, waits_for_fire
from auxreward.errors import AuxRewardError

gym.register_envs(ale_py)
RIGHT, LEFT = ACTION_NAMES.index("RIGHT"), ACTION_NAMES.index("LEFT")


@pytest.mark.parametrize("game", ["ALE/Breakout-v5", "ALE/MontezumaRevenge-v5"])
def test_a_whole_game_equals_gymnasium_byte_for_byte(game):
    raw = gym.make(game, frameskip=1, repeat_action_probability=0.0, full_action_space=True)
    reference = FrameStackObservation(AtariPreprocessing(raw, noop_max=0), 4)
    ours = Atari(game)
    for _ in range(20):
        ours.step(FIRE)
    np.testing.assert_array_equal(ours.reset(), reference.reset(seed=0)[0])
    lives = ours.ale.lives()
    for action in np.random.default_rng(0).integers(18, size=3000):
        stack, reward, terminated, _, info = reference.step(action)
        step = ours.step(action)
        np.testing.assert_array_equal(ours.stack, stack)
        assert (step.reward, step.terminated, step.life_lost) == (reward, terminated, info["lives"] < lives)
        lives = info["lives"]
        if terminated:
            break
    assert step.terminated and not step.truncated


def test_the_frame_cap_truncates_and_counts_idle_frames():
    atari = Atari("breakout", max_frames=20)
    atari.reset(noops=8)
    steps = [atari.step(NOOP) for _ in range(3)]
    assert [step.truncated for step in steps] == [False, False, True]
    assert not steps[-1].terminated


def play(atari, steps=150):
    actions = np.random.default_rng(1).choice([FIRE, RIGHT, LEFT], steps)
    return np.stack([atari.step(action).frame for action in actions]), atari.score


def test_a_snapshot_replays_sticky_play_in_another_emulator():
    first, second = Atari("breakout", sticky=0.25, seed=1), Atari("breakout", sticky=0.25, seed=2)
    play(first, 33)
    second.restore(first.save())
    np.testing.assert_array_equal(second.stack, first.stack)
    np.testing.assert_equal(play(second), play(first))


def test_sticky_actions_follow_the_seed():
    frames = [play(Atari("breakout", sticky=0.25, seed=seed))[0] for seed in (1, 1, 2)]
    assert np.array_equal(frames[0], frames[1])
    assert not np.array_equal(frames[0], frames[2])


@pytest.mark.parametrize(
    ("name", "rom"),
    [
        ("Breakout", "breakout"),
        ("ALE/Breakout-v5", "breakout"),
        ("BreakoutNoFrameskip-v4", "breakout"),
        ("MontezumaRevenge", "montezuma_revenge"),
        ("PRIVATE_EYE", "private_eye"),
        ("ALE/TicTacToe3D-v5", "tic_tac_toe_3d"),
    ],
)
def test_usual_spellings_name_the_game(name, rom):
    assert resolve_game(name) == rom


def test_an_unknown_game_suggests_a_known_one():
    with pytest.raises(AuxRewardError, match="Did you mean breakout"):
        resolve_game("brakeout")


def test_a_two_player_rom_is_refused_without_ending_the_process():
    with pytest.raises(AuxRewardError, match="one player"):
        Atari("combat")


@pytest.mark.parametrize("game", ["breakout", "pong", "montezuma_revenge", "space_invaders"])
def test_only_breakout_waits_for_fire(game):
    assert waits_for_fire(game) == (game == "breakout")
