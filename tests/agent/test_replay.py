"""The replay against a naive twin that keeps whole episodes in lists."""

import itertools
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.emulator.atari import Step
from agent.learning.batches import Sampler
from agent.learning.demo_replay import DemoReplay
from agent.learning.methods import Learning
from agent.learning.replay import OnlineReplay
from agent.learning.rewards import RewardMix
from agent.learning.shifts import random_shift
from agent.learning.transitions import Transitions
from auxreward.progress import OFF_ROUTE
from tests.agent.support import made_up_demonstrations, numbers_in, picture

RULE = RewardMix("clip", life_cost=2.0, progress_weight=0.25, aux="softmax", aux_weight=1.0)


@dataclass
class Seen:
    number: int
    slot: int | None
    step: Step | None = None
    is_whim: bool = False
    is_served: bool = False

    @property
    def served(self):
        return self.number % 7 / 8

    @property
    def progress(self):
        return self.number % 5


def play(size, games, lag, events, first_frames=1):
    replay, count = OnlineReplay(size, 2, alpha=1.0, floor=0.5), itertools.count()
    episodes, pending = [], []

    def observe(seen):
        pending.append(seen)
        if len(pending) > lag:
            due = pending.pop(0)
            due.is_served = True
            replay.release(np.array([due.slot]), np.float32([[9.0, due.served]]), np.float32([due.progress]))
        return seen

    def begin():
        numbers = [next(count) for _ in range(first_frames)]
        slot = replay.begin_episode([picture(number) for number in numbers])
        episodes.append([*(Seen(number, None) for number in numbers[:-1]), observe(Seen(numbers[-1], slot))])
        return episodes[-1]

    going = [begin() for _ in range(games)]
    for (reward, event), game in zip(events, itertools.cycle(range(games)), strict=False):
        last, number = going[game][-1], next(count)
        last.step, last.is_whim = (
            Step(picture(number), reward, event == "life", event == "over", False),
            event == "whim",
        )
        going[game].append(observe(Seen(number, replay.add_step(last.slot, 1, last.step, is_whim=last.is_whim))))
        if event in ("over", "cap"):
            going[game] = begin()
    return replay, episodes


def stack_numbers(episode, time):
    return [episode[max(0, time - back)].number for back in (3, 2, 1, 0)]


def is_whole(episode, time):
    return episode[time].step is not None and episode[time + 1].is_served


@given(
    size=st.integers(70, 100),
    games=st.integers(1, 3),
    lag=st.integers(0, 3),
    horizon=st.integers(1, 5),
    life_ends=st.booleans(),
    first_frames=st.sampled_from([1, 4]),
    events=st.lists(
        st.tuples(st.sampled_from([0.0, 4.0, -0.5]), st.sampled_from([*[""] * 5, "life", "over", "cap", "whim"])),
        min_size=80,
        max_size=200,
    ),
)
def test_stacks_and_returns_equal_the_twins(size, games, lag, horizon, life_ends, first_frames, events):
    replay, episodes = play(size, games, lag, events, first_frames)
    drawable = set()
    for episode in episodes:
        for time, seen in enumerate(episode):
            if not is_whole(episode, time) or stack_numbers(episode, time)[0] < replay.written - size:
                continue
            drawable.add(seen.slot)
            total, discount, end = 0.0, 1.0, time
            while end < time + horizon and discount and is_whole(episode, end):
                here, step = episode[end], episode[end].step
                if here.is_whim and end > time:
                    break
                gain = episode[end + 1].progress - here.progress
                total += discount * (min(step.reward, 1) + here.served + gain / 4 - 2 * step.life_lost)
                discount *= 0 if step.terminated or (life_ends and step.life_lost) else 0.5
                end += 1
            slots = np.array([seen.slot])
            returns = replay.table.returns(slots, horizon, 0.5, RULE, life_ends=life_ends)
            assert numbers_in(replay.table.stacks(slots)) == [stack_numbers(episode, time)]
            assert (returns.rewards[0], returns.discounts[0]) == (total, discount)
            assert numbers_in(replay.table.stacks(returns.slots)) == [stack_numbers(episode, end)]
    assert set(np.flatnonzero(replay.tree.weights)) == drawable
    assert replay.tree.total == len(drawable)


def learning(**values):
    return Learning(**values).resolved("compact")


def test_a_late_error_does_not_revive_an_overwritten_slot():
    replay, _ = play(30, 1, 2, [(0.0, "")] * 30)
    replay.prioritize(np.array([0, 10]), np.array([7.5, -1.5]))
    assert replay.tree.weights[[0, 10]].tolist() == [0.0, 2.0]


def test_a_late_error_does_not_reach_the_step_that_took_its_slot():
    replay, episodes = play(30, 1, 0, [(0.0, "")] * 29)
    sampler = Sampler(learning(batch_size=29), None, replay, seed=0)
    batches, _ = sampler.draw(RULE, updates=0)
    step = Step(picture(0), 0.0, False, False, False)
    replay.add_step(replay.add_step(episodes[0][-1].slot, 0, step), 0, step)
    replay.release(np.array([0, 1]))
    sampler.prioritize(batches, np.full(batches.slots.shape, 7.5, np.float32))
    assert replay.tree.weights.tolist() == [1.0] + [0.0] * 4 + [8.0] * 24 + [1.0]


def test_new_steps_get_the_highest_priority_so_far():
    replay, episodes = play(30, 1, 1, [(0.0, "")] * 5)
    replay.prioritize(np.array([0]), np.array([2.5]))
    replay.release(np.array([episodes[0][5].slot]))
    assert replay.tree.weights[:6].tolist() == [3.0, 1.0, 1.0, 1.0, 3.0, 0.0]


def demonstration_replay():
    demos = made_up_demonstrations([([picture(n) for n in (1000, 1001, 1002)], [0, 1], [0, 1])], ("NOOP", "FIRE"))
    return DemoReplay(demos, None, Learning(priority_alpha=1.0, demo_priority_floor=1.0))


def test_priorities_set_the_odds_and_importance_weights_undo_them():
    own, _ = play(30, 1, 0, [(0.0, "")] * 2)
    demos = demonstration_replay()
    own.prioritize(np.array([0, 1]), np.array([0.5, 0.5]))
    demos.prioritize(np.array([0, 1]), np.array([3.0, 3.0]))
    settings = learning(batch_size=250, priority_beta=0.5)
    batches, _ = Sampler(settings, demos, own, seed=0).draw(RULE, updates=0)
    assert batches.demonstrated.mean() == pytest.approx(0.8, abs=0.04)
    assert batches.weights.tolist() == np.where(batches.demonstrated, 0.5, 1.0).tolist()
    assert (np.array(numbers_in(batches.stacks[:, :, -1])) >= 1000).tolist() == batches.demonstrated.tolist()


def test_demonstrations_keep_their_share_of_every_batch_after_the_ring_has_turned_many_times():
    own, _ = play(30, 2, 0, [(0.0, "")] * 300)
    sampler = Sampler(learning(n_step=2, one_step_loss=True, discount=0.99), demonstration_replay(), own, seed=0)
    sampler.demo_share = 0.25
    batches, outlook = sampler.draw(RewardMix("clip"), updates=0)
    for stacks, demonstrated in zip(batches.stacks, batches.demonstrated, strict=True):
        assert numbers_in(stacks[demonstrated][:, -1]) == [1000] * 4 + [1001] * 4
    assert outlook.returns[0, 0].tolist() == pytest.approx([0.0, 0.99])
    assert outlook.discounts[0, 0].tolist() == pytest.approx([0.99, 0.0])
    assert numbers_in(outlook.stacks[0, 0, :, -1]) == [1001, 1002]


@pytest.mark.parametrize(("updates", "weight"), [(0, 0.25), (25_000, 0.1875), (10**6, 0.125)])
def test_own_steps_are_imitated_less_and_less_and_only_at_pace_and_if_nothing_is_lost(updates, weight):
    own, _ = play(30, 1, 0, [(0.0, ""), (0.0, "life")] + [(0.0, "")] * 6)
    own.table.progress[:9] = [8, 9, 10, 11, 11.5, 60, 61, 60, 59]
    settings = learning(n_step=1, self_imitation=0.25, final_imitation_share=0.5)
    batches, _ = Sampler(settings, None, own, seed=0).draw(RULE, updates)
    weight_of = dict(zip(batches.slots.ravel().tolist(), batches.imitation.ravel().tolist(), strict=True))
    assert weight_of == dict.fromkeys(range(8), 0) | {2: weight}


def test_the_steps_of_a_stall_on_the_route_favour_the_demonstrators_action_there():
    own, _ = play(30, 1, 0, [(0.0, "")] * 4)
    own.table.progress[:5], own.table.stalled[1:4] = [21, 21, 29, OFF_ROUTE, 21], True
    demos = DemoReplay(
        made_up_demonstrations([([picture(0)] * 4, [1, 2, 3], [0] * 3)], tuple("ABCD")), None, Learning()
    )
    demos.table.progress[:3], demos.table.imitated[0] = [21, 20, 30], False
    own.table.actions[:4] = 0
    batches, _ = Sampler(learning(self_imitation=0), demos, own, seed=0).draw(RULE, 10**6)
    slots, favoured, weights = (
        each[~batches.demonstrated] for each in (batches.slots, batches.favoured, batches.imitation)
    )
    assert set(zip(slots, favoured, weights, strict=True)) == {(0, 0, 0), (1, 2, 0.5), (2, 3, 0.5), (3, 0, 0)}


def test_a_transition_takes_less_than_seven_and_a_half_kilobytes():
    assert 84 * 84 < OnlineReplay.bytes_per_slot(18, None) < 7500


def test_rewards_are_mixed_as_each_method_says():
    table = Transitions.of_demonstrations(made_up_demonstrations([([picture(0)] * 3, [0, 1], [7, -3])], ("A", "B")))
    table.served[:2], slots = [[0.25, 0.75], [0.5, 0.5]], np.arange(2)
    assert RewardMix("clip", aux="softmax", aux_weight=1.0)(table, slots).tolist() == [1.25, -0.5]
    assert RewardMix("clip", aux="centred", aux_weight=0.5)(table, slots).tolist() == [0.75, -1.0]
    assert RewardMix("scaled", unit=6.0)(table, slots).tolist() == [1.0, -0.5]
    assert RewardMix("log")(table, slots).tolist() == pytest.approx([np.log(8), -np.log(4)])


def test_a_shift_is_a_crop_of_the_padded_batch_and_every_offset_occurs():
    random = np.random.default_rng(0)
    stacks = random.integers(256, size=(2, 4, 84, 84), dtype=np.uint8)
    padded = np.pad(stacks, [(0, 0), (0, 0), (2, 2), (2, 2)], mode="edge")
    crops = {padded[..., top : top + 84, left : left + 84].tobytes() for top in range(5) for left in range(5)}
    assert {random_shift(stacks, 2, random).tobytes() for _ in range(300)} == crops


def test_the_recent_share_is_drawn_from_the_latest_ready_steps_after_the_ring_has_turned():
    replay = OnlineReplay(32_000, 2, alpha=1, floor=1)
    replay.written = 35_000
    replay.tree.set(np.arange(0, 32_000, 2), 1.0)
    shares = []
    for replay.recent_share in (0.0, 0.4):
        slots = replay.draw(4_000, np.random.default_rng(0))
        assert len(slots) == 4_000
        assert not (slots % 2).any()
        shares.append(np.mean((slots < 3_000) | (slots >= 27_000)))
    np.testing.assert_allclose(shares, [0.25, 0.4 + 0.6 * 0.25], atol=0.01)
