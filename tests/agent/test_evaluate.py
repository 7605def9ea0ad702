import json
import zlib

import imageio.v2 as imageio
import numpy as np
import pytest

from agent.emulator.atari import Atari
from agent.emulator.games import FIRE, NOOP, action_ids
from agent.evaluation.episodes import EpisodePlan, play_episodes
from agent.evaluation.evaluator import evaluate
from agent.evaluation.settings import EvaluateSettings
from agent.evaluation.summary import mean_interval
from auxreward.manifest import Manifest
from tests.agent.support import finish, start


def idle(game, plans):
    manifest = Manifest(kind="q", game=game, actions=("NOOP",))
    return list(play_episodes(lambda stacks: np.zeros((len(stacks), 1), np.float32), manifest, plans))


def test_the_protocols_differ_in_idle_frames_and_sticky_actions():
    atari = Atari("breakout")

    def begin(protocol, number):
        EpisodePlan(protocol, number, seed=0).start(atari)
        return atari.frames_played, atari.sticky

    assert [begin("noop", number) for number in range(30)] == [(frames, 0.0) for frames in range(1, 31)]
    assert [begin("sticky", 31), begin("fixed", 31)] == [(2, 0.25), (0, 0.0)]


def test_breakout_gets_one_fire_for_each_of_its_five_lives():
    (episode,) = idle("breakout", [EpisodePlan("noop", 0, seed=0)])
    assert (episode.actions[0], episode.actions.count(FIRE), episode.stalled) == (FIRE, 5, False)


def test_other_games_get_no_help_and_the_cap_counts_as_a_stall():
    (episode,) = idle("montezuma_revenge", [EpisodePlan("fixed", 0, seed=0, max_frames=200)])
    assert (episode.actions, episode.stalled) == ([NOOP] * 50, True)


def test_the_interval_is_close_to_the_normal_one():
    assert mean_interval([0.0, 10.0] * 50) == pytest.approx((4.02, 5.98), abs=0.11)
    assert mean_interval([3.0]) == (3.0, 3.0)


def test_the_file_and_the_service_give_the_same_scores(models, service, tmp_path):
    video = tmp_path / "play.mp4"
    flags = ["--protocol", "sticky", "--episodes", 3, "--json", "--video", video]
    from_file = json.loads(finish(start("evaluate", models / "breakout-q.onnx", *flags)).splitlines()[-1])
    drawn = {"reward_url": service.url, "video": tmp_path / "values.mp4"}
    served = evaluate(EvaluateSettings(q_url=service.url, protocol="sticky", episodes=3, **drawn))
    assert (served.scores, served.digest) == (from_file["scores"], from_file["digest"])
    assert from_file["mean"] == pytest.approx(np.mean(from_file["scores"]))
    with imageio.get_reader(video) as reader:
        assert reader.get_data(0).shape == (210, 160, 3)
        assert reader.count_frames() > 100
    with imageio.get_reader(drawn["video"]) as reader:
        assert reader.get_data(0).shape == (420, 780, 3)
        assert reader.get_data(0)[:, 320:].max() > 200


def test_a_stack_that_comes_round_again_gets_its_own_answer_without_the_policy():
    asked = []

    def by_checksum(stacks):
        asked.extend(stack.tobytes() for stack in stacks)
        return np.eye(2)[[zlib.crc32(stack) % 2 for stack in stacks]]

    manifest = Manifest(kind="q", game="adventure", actions=("LEFT", "RIGHT"))
    plan = EpisodePlan("fixed", 0, seed=1, max_frames=800)
    (episode,) = play_episodes(by_checksum, manifest, [plan])
    assert len(set(asked)) == len(asked) < len(episode.actions)

    atari, ids = Atari(manifest.game), action_ids(manifest.actions)
    assert set(episode.actions) == set(ids)
    for action in episode.actions:
        assert action == ids[by_checksum(atari.stack[None]).argmax()]
        atari.step(action)
