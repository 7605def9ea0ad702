"""The replay against a naive twin that keeps whole episodes in lists."""

import itertools
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.emulator.atari import Step
from agent.learning.batches import Sampler, random_shift
from agent.learning.methods import Learning
from agent.learning.replay import OnlineReplay, Replay
from agent.learning.rewards import RewardMix
from agent.learning.transitions import Transitions
from tests.agent.support import made_up_demonstrations, numbers_in, picture

RULE = RewardMix("clip", "softmax", 1.0)


@dataclass
class Seen:
    number: int
    slot: int
    step: Step | None = None
    served: float | None = None


def play(size, games, lag, events):
    replay, count = OnlineReplay(size, 2, alpha=1.0, floor=0.5), itertools.count()
    episodes, pending = [], []

    def begin():
        number = next(count)
        episodes.append([Seen(number, replay.begin_episode(picture(number)))])
        return episodes[-1]

    going = [begin() for _ in range(games)]
    for (reward, event), game in zip(events, itertools.cycle(range(games)), strict=False):
        last, number = going[game][-1], next(count)
        last.step = Step(picture(number), reward, event == "life", event == "over", event == "cap")
        going[game].append(Seen(number, replay.add_step(last.slot, 1, last.step)))
        if event in ("over", "cap"):
            going[game] = begin()
        pending.append(last)
        if len(pending) > lag:
            seen = pending.pop(0)
            seen.served = seen.number % 7 / 8
            replay.release(np.array([seen.slot]), np.array([[9.0, seen.served]], np.float32))
    return replay, episodes


def stack_numbers(episode, time):
    return [episode[max(0, time - back)].number for back in (3, 2, 1, 0)]


@given(
    size=st.integers(30, 60),
    games=st.integers(1, 3),
    lag=st.integers(0, 3),
    horizon=st.integers(1, 5),
    life_ends=st.booleans(),
    events=st.lists(
        st.tuples(st.sampled_from([0.0, 4.0, -0.5]), st.sampled_from(["", "", "", "", "life", "over", "cap"])),
        min_size=40,
        max_size=150,
    ),
)
def test_stacks_and_returns_equal_the_twins(size, games, lag, horizon, life_ends, events):
    replay, episodes = play(size, games, lag, events)
    drawable = set()
    for episode in episodes:
        for time, seen in enumerate(episode):
            if seen.served is None or stack_numbers(episode, time)[0] < replay.written - size:
                continue
            drawable.add(seen.slot)
            total, discount, end = 0.0, 1.0, time
            while end < time + horizon and episode[end].served is not None and discount:
                step = episode[end].step
                total += discount * (min(step.reward, 1) + episode[end].served)
                discount *= 0 if step.terminated or (life_ends and step.life_lost) else 0.5
                end += 1
            slots = np.array([seen.slot])
            returns = replay.table.returns(slots, horizon, 0.5, RULE, life_ends=life_ends)
            assert numbers_in(replay.table.stacks(slots)) == [stack_numbers(episode, time)]
            assert (returns.rewards[0], returns.discounts[0]) == (total, discount)
            assert numbers_in(replay.table.stacks(returns.slots)) == [stack_numbers(episode, end)]
    assert set(np.flatnonzero(replay.tree.weights)) == drawable
    assert replay.tree.total == len(drawable)


def test_a_late_error_does_not_revive_an_overwritten_slot():
    replay, _ = play(30, 1, 2, [(0.0, "")] * 30)
    replay.prioritize(np.array([0, 10]), np.array([7.5, -1.5]))
    assert replay.tree.weights[[0, 10]].tolist() == [0.0, 2.0]


def test_a_late_error_does_not_reach_the_step_that_took_its_slot():
    replay, episodes = play(30, 1, 0, [(0.0, "")] * 29)
    sampler = Sampler(Learning(batch_size=29), None, replay, None, seed=0)
    batch, _ = sampler.draw(RULE, updates=0)
    step = Step(picture(0), 0.0, False, False, False)
    replay.add_step(replay.add_step(episodes[0][-1].slot, 0, step), 0, step)
    replay.release(np.array([29, 0]), 0.0)
    sampler.prioritize(batch, np.full(29, 7.5, np.float32))
    assert replay.tree.weights.tolist() == [1.0] + [0.0] * 4 + [8.0] * 24 + [1.0]


def test_new_steps_get_the_highest_priority_so_far():
    replay, episodes = play(30, 1, 1, [(0.0, "")] * 5)
    replay.prioritize(np.array([0]), np.array([2.5]))
    replay.release(np.array([episodes[0][4].slot]), 0.0)
    assert replay.tree.weights[:6].tolist() == [3.0, 1.0, 1.0, 1.0, 3.0, 0.0]


def demonstration_replay():
    demos = made_up_demonstrations([([picture(n) for n in (1000, 1001, 1002)], [0, 1], [0, 1])], ("NOOP", "FIRE"))
    return Replay(Transitions.of_demonstrations(demos), alpha=1.0, floor=1.0)


def test_priorities_set_the_odds_and_importance_weights_undo_them():
    own, _ = play(30, 1, 0, [(0.0, "")] * 2)
    demos = demonstration_replay()
    own.prioritize(np.array([0, 1]), np.array([0.5, 0.5]))
    demos.prioritize(np.array([0, 1]), np.array([3.0, 3.0]))
    settings = Learning(batch_size=1000, priority_beta=0.5, shift=0)
    batch, _ = Sampler(settings, demos, own, None, seed=0).draw(RULE, updates=0)
    assert batch.demonstrated.mean() == pytest.approx(0.8, abs=0.04)
    assert batch.weights.tolist() == np.where(batch.demonstrated, 0.5, 1.0).tolist()


def test_demonstrations_keep_their_share_after_the_ring_has_turned_many_times():
    own, _ = play(30, 2, 0, [(0.0, "")] * 300)
    sampler = Sampler(Learning(shift=0, n_step=2, one_step_loss=True), demonstration_replay(), own, 0.25, seed=0)
    batch, outlook = sampler.draw(RewardMix("clip"), updates=0)
    assert numbers_in(batch.stacks[batch.demonstrated][:, -1]) == [1000] * 4 + [1001] * 4
    assert outlook.returns[0].tolist() == pytest.approx([0.0, 0.99])
    assert outlook.discounts[0].tolist() == pytest.approx([0.99, 0.0])
    assert numbers_in(outlook.stacks[0, :, -1]) == [1001, 1002]


def test_a_transition_takes_less_than_seven_and_a_half_kilobytes():
    assert 84 * 84 < OnlineReplay.bytes_per_slot(18) < 7500


def test_rewards_are_mixed_as_each_method_says():
    game, served, actions = np.float32([7, -3]), np.float32([[0.25, 0.75], [0.5, 0.5]]), np.array([0, 1])
    assert RewardMix("clip", "softmax", 1.0)(game, served, actions).tolist() == [1.25, -0.5]
    assert RewardMix("clip", "centred", 0.5)(game, served, actions).tolist() == [0.75, -1.0]
    assert RewardMix("log")(game, served, actions).tolist() == pytest.approx([np.log(8), -np.log(4)])


def test_a_shift_is_a_crop_of_the_padded_batch_and_every_offset_occurs():
    random = np.random.default_rng(0)
    stacks = random.integers(256, size=(2, 4, 84, 84), dtype=np.uint8)
    padded = np.pad(stacks, [(0, 0), (0, 0), (2, 2), (2, 2)], mode="edge")
    crops = {padded[..., top : top + 84, left : left + 84].tobytes() for top in range(5) for left in range(5)}
    assert {random_shift(stacks, 2, random).tobytes() for _ in range(300)} == crops
