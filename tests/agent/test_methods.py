"""Each method on a game of four cues, where the right answers are known.

At PAID the game pays for action 1. At DOOR action 1 leads to PAID and action 0 ends the game. At SERVED the game pays
nothing, and the served reward likes action 1. At SHOWN nothing is paid, and the demonstrator plays action 1.
"""

import numpy as np
import pytest
import torch

from agent.emulator.atari import Step
from agent.learning.backend import Backend
from agent.learning.batches import Sampler
from agent.learning.demo_replay import DemoReplay
from agent.learning.learner import Learner
from agent.learning.network import new_network
from agent.learning.replay import OnlineReplay
from agent.learning.rewards import RewardMix
from agent.learning.state import DivergedError
from agent.runs.flags import build_settings
from agent.runs.settings import InteractSettings, PretrainSettings
from tests.agent.support import made_up_demonstrations

PAID, DOOR, SERVED, SHOWN = CUES = np.zeros((4, 84, 84), np.uint8)
for index, cue in enumerate(CUES):
    cue[20 * index : 20 * index + 20] = 255
QUICK = {
    "demos": "unused",
    "batch_size": 16,
    "target_every": 20,
    "discount": 0.9,
    "learning_rate": 1e-4,
    "adam_epsilon": 1e-4,
}
CUDA = pytest.param(
    "guided", "cuda", "auto", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
)


def shown(settings):
    demos = made_up_demonstrations([([SHOWN, SHOWN], [1], [0])], ("NOOP", "FIRE"))
    return DemoReplay(demos, None, settings)


def played(settings, sign):
    replay = OnlineReplay(100, 2, alpha=settings.priority_alpha, floor=settings.priority_floor)
    liked = [0.5 - 0.5 * sign, 0.5 + 0.5 * sign]
    for cue, steps in [
        (PAID, [(0, 0)]),
        (PAID, [(1, sign)]),
        (DOOR, [(0, 0)]),
        (DOOR, [(1, 0), (1, sign)]),
        (SERVED, [(0, 0)]),
        (SERVED, [(1, 0)]),
    ]:
        slot = replay.begin_episode([cue])
        replay.release(np.array([slot]), np.float32([liked if cue is SERVED else [0, 0]]))
        for number, (action, reward) in enumerate(steps, 1):
            slot = replay.add_step(slot, action, Step(PAID, reward, False, number == len(steps), False))
            replay.release(np.array([slot]))
    return replay


def quick(kind, values):
    settings = build_settings(kind, QUICK | values)
    return settings.resolved(settings.network or "compact")


def train(learner, backend, rule, updates=120):
    for _ in range(updates // 4):
        learner.update(rule, 4)
        learner.finish()
    return backend.predictor(learner.policy)(np.repeat(CUES[:, None], 4, axis=1))


def lead_of_action_one(method, sign, device="cpu", precision="float32", gap_weight=0.0):
    settings = quick(InteractSettings, {"method": method, "gap_weight": gap_weight})
    demos = shown(settings) if settings.demo_replay != "none" else None
    sampler = Sampler(settings, demos, played(settings, sign), seed=0)
    sampler.demo_share = settings.demo_share if settings.demo_replay == "share" else None
    backend = Backend(settings.network, device, precision, threads=1)
    learner = Learner(
        new_network(backend.architecture, 2, dueling=settings.dueling, seed=0), sampler, settings, backend
    )
    q_values = train(learner, backend, RewardMix(settings.game_reward, aux=settings.aux, aux_weight=1.0))
    return dict(zip(["paid", "door", "served", "shown"], q_values[:, 1] - q_values[:, 0], strict=True))


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("method", ["guided", "paper", "dqfd", "pddqn"])
def test_each_method_learns_the_task_and_the_opposite_when_the_sign_is_flipped(method, sign):
    lead = lead_of_action_one(method, sign)
    payment = np.log(2) if method == "dqfd" else 1
    assert lead["paid"] == pytest.approx(sign * payment, abs=0.15)
    assert lead["served"] == pytest.approx(sign if method in ("guided", "paper") else 0, abs=0.15)
    if sign > 0:
        assert lead["door"] == pytest.approx(0.9 * payment, abs=0.15)
    if method in ("guided", "dqfd"):
        assert lead["shown"] > 0.25


def test_advantage_learning_widens_the_lead_of_the_better_action():
    assert lead_of_action_one("guided", 1, gap_weight=0.5)["paid"] == pytest.approx(2, abs=0.3)


@pytest.mark.parametrize(("method", "device", "precision"), [("paper", "cpu", "bfloat16"), CUDA])
def test_other_backends_learn_the_same_values(method, device, precision):
    if precision == "bfloat16" and Backend("dqn", "cpu").precision != "bfloat16":
        pytest.skip("this CPU has no bfloat16")
    lead = lead_of_action_one(method, 1, device, precision)
    assert [lead["paid"], lead["door"], lead["served"]] == pytest.approx([1, 0.9, 1], abs=0.15)


def test_the_papers_phase_one_grounds_the_other_actions_at_zero():
    settings = quick(PretrainSettings, {"method": "paper", "batch_size": 2})
    backend, sampler = (
        Backend(settings.network, "cpu", "float32", 1),
        Sampler(settings, shown(settings), None, seed=0),
    )
    learner = Learner(
        new_network(backend.architecture, 2, dueling=False, seed=0), sampler, settings, backend, zero_one_reward=True
    )
    assert train(learner, backend, RewardMix("none"))[3].tolist() == pytest.approx([0, 1], abs=0.05)


def test_a_loss_that_is_not_finite_stops_the_learner():
    settings = quick(InteractSettings, {"learning_rate": 1e38})
    backend, sampler = (
        Backend(settings.network, "cpu", "float32", 1),
        Sampler(settings, None, played(settings, 1), seed=0),
    )
    learner = Learner(new_network(backend.architecture, 2, dueling=True, seed=0), sampler, settings, backend)
    with pytest.raises(DivergedError):
        train(learner, backend, RewardMix("clip"), updates=8)
