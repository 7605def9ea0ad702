"""Phase two: play, and learn from the game's reward and the served one."""

from contextlib import closing, nullcontext
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from threading import Event
from typing import Any

import numpy as np

from agent.learning.backend import Backend
from agent.learning.batches import BATCHES_PER_DRAW, Sampler
from agent.learning.demo_replay import DemoReplay
from agent.learning.export import from_onnx
from agent.learning.layouts import LAYOUTS, choose_architecture
from agent.learning.learner import Learner
from agent.learning.methods import ramp
from agent.learning.network import Network, new_network
from agent.learning.replay import OnlineReplay
from agent.learning.rewards import RewardMix, reward_unit
from agent.learning.state import State
from agent.learning.sum_tree import Slots
from agent.routes.gauges import visible_pixels
from agent.runs.actors import Actors
from agent.runs.folder import RunFolder, earlier_run, open_run
from agent.runs.memory import check_replay_fits
from agent.runs.q_training import QTraining
from agent.runs.record import RunRecord
from agent.runs.reward_feed import RewardFeed
from agent.runs.settings import InteractSettings
from agent.runs.stalls import StallRule
from agent.runs.start import Start, choose_start, describe_start
from auxreward.errors import AuxRewardError
from auxreward.manifest import Manifest

_RECENT_EPISODES = 10


def interact(settings: InteractSettings) -> Path:
    """Returns the exported network's path."""
    earlier = earlier_run(settings)
    start = choose_start(settings, earlier)
    network = _starting_network(start, settings, earlier)
    check_replay_fits(settings.replay_size, len(start.actions), network.eye)
    discount = earlier.settings["discount"] if earlier else start.init.manifest.discount if start.init else None
    settings = settings.resolved(network.architecture, discount, on_journey=start.journey is not None)
    backend = Backend(network.architecture, settings.device, settings.precision, settings.threads)
    with open_run(settings, start.inputs) as run:
        print(f"Phase two of {settings.method} for {start.game} on {backend}, in {run.path}.")
        print(describe_start(start, settings), flush=True)
        job = _PhaseTwo(start, network, backend, run, settings)
        with closing(job.feed) if job.feed else nullcontext():
            return job.train(settings.steps)


def _starting_network(start: Start, settings: InteractSettings, earlier: RunRecord | None) -> Network:
    if start.init is None:
        if settings.network and LAYOUTS[settings.network].eye and start.inputs["init"] == "none":
            raise AuxRewardError(
                f"--network {settings.network} needs the tracker that python -m agent.pretrain fits. Pass --init RUN."
            )
        architecture = choose_architecture(
            settings.network, earlier.settings["network"] if earlier else None, "the run"
        )
        network = new_network(architecture, len(start.actions), dueling=settings.dueling, seed=settings.seed)
        if start.journey:
            network.see_only(visible_pixels(start.journey))
        return network
    network = from_onnx(start.init.data, start.init.manifest, start.init.name)
    choose_architecture(settings.network, network.architecture, start.init.name)
    if network.dueling != settings.dueling:
        raise AuxRewardError(f"{start.init.name} has another head. Pass --{'' if network.dueling else 'no-'}dueling.")
    return network


class _PhaseTwo(QTraining):
    def __init__(
        self, start: Start, network: Network, backend: Backend, run: RunFolder, settings: InteractSettings
    ) -> None:
        self._replay = OnlineReplay(
            settings.replay_size,
            len(start.actions),
            alpha=settings.priority_alpha,
            floor=settings.priority_floor,
            eye=network.eye,
        )
        journey, demos = start.journey, None
        self._replay.recent_share = settings.recent_share if journey else 0.0
        if start.demos and settings.demo_replay != "none":
            demos = DemoReplay(start.demos, journey, settings, network.eye)
        sampler = Sampler(settings, demos, self._replay, settings.seed)
        learner = Learner(network, sampler, settings, backend)
        manifest = Manifest(
            kind="q",
            game=start.game,
            actions=start.actions,
            demos_digest=start.inputs["demos_digest"],
            method=settings.method,
            discount=settings.discount,
        )
        super().__init__(learner, backend, manifest, run, settings)
        self.rings = self._replay.rings
        self.feed = RewardFeed(self._replay, demos, start.reward, settings) if start.reward else None
        self._settings = settings
        assert settings.life_cost is not None
        self._rewards = RewardMix(
            settings.game_reward, reward_unit(start.demos), settings.life_cost, settings.progress_weight, settings.aux
        )
        self._final_demo_share = settings.demo_share if journey else 0.0
        self._stalls = StallRule(on_journey=journey is not None, route_length=None)
        self._actors = Actors(
            start.game,
            start.actions,
            self._replay,
            settings,
            demo_states=journey.states() if journey and settings.demo_starts else [],
            stalls=self._stalls,
            reward_unit=self._rewards.unit,
        )
        self._newest = backend.predictor(learner.online)
        self._unlogged_scores: list[float] = []
        self._recent_scores: list[float] = []

    def advance(self, stop: Event) -> None:
        """One step in each game. The updates start first, so that a GPU can work beside the emulators."""
        settings = self._settings
        rewards = replace(self._rewards, aux_weight=self._faded(settings.aux_weight, settings.aux_final_weight))
        if settings.demo_replay == "share":
            self.learner.sampler.demo_share = self._faded(settings.demo_share, self._final_demo_share)
        if self.feed:
            if self.feed.take_swap(self.step, stop):
                self.learner.drop_next_batches()
            self._stalls.route_length = self.feed.route_length
            for steps in self.feed.collect(self.step, stop):
                self._tally_rewards(steps, rewards)

        count = min(settings.envs, settings.steps - self.step)
        greedy = self._best_actions()[:count]
        self._learn(rewards, self.step + count)
        scores = self._actors.play(greedy, ramp(1.0, settings.epsilon, self.step, settings.epsilon_steps))
        if self.feed:
            self.feed.ask(self._actors.take_new_slots(), self.step)
        else:
            self._tally_rewards(self._replay.release(self._actors.take_new_slots()), rewards)
        self.finish_updates()

        self.step += count
        self._unlogged_scores += scores
        self._recent_scores = (self._recent_scores + scores)[-_RECENT_EPISODES:]

    def _best_actions(self) -> Slots:
        """Players use the averaged weights, so the failures that get drilled are those of the exported network."""
        self._replay.look()
        players, drills = map(self._replay.table.inputs, np.split(self._actors.slots(), [self._actors.players]))
        values = [self.policy(players), *([self._newest(drills)] if len(drills) else [])]
        best: Slots = np.concatenate(values).argmax(axis=1)
        return best

    def _faded(self, first: float, last: float) -> float:
        return ramp(first, last, self.step, self._settings.aux_fade_steps)

    def _learn(self, rewards: RewardMix, step: int) -> None:
        settings, learner = self._settings, self.learner
        due = (step - settings.learning_starts) // settings.update_every
        fewest = 1 if step == settings.steps else BATCHES_PER_DRAW
        while due - learner.updates >= fewest and learner.sampler.can_draw:
            learner.update(rewards, min(BATCHES_PER_DRAW, due - learner.updates))

    @property
    def frames_written(self) -> int:
        return self._replay.written

    @property
    def status(self) -> str:
        return f"recent score {fmean(self._recent_scores):,.1f}" if self._recent_scores else ""

    def take_metrics(self) -> dict[str, Any]:
        scores, self._unlogged_scores = self._unlogged_scores, []
        episodes = {"episode_score": fmean(scores), "episode_scores": scores} if scores else {}
        return super().take_metrics() | episodes | (self.feed.take_metrics() if self.feed else {})

    def _tally_rewards(self, steps: Slots, rewards: RewardMix) -> None:
        parts = {"game": rewards.game_part, "aux": rewards.aux_part}
        if self._stalls.route_length:
            parts["progress"] = rewards.progress_part
        for name, part in parts.items() if len(steps) else ():
            self.tally.add(**{f"{name}_reward": float(part(self._replay.table, steps).mean())})

    def get_state(self) -> State:
        return super().get_state() | {
            "actors": self._actors.get_state(),
            "feed": self.feed.get_state() if self.feed else None,
            "scores": [self._unlogged_scores, self._recent_scores],
        }

    def set_state(self, state: State) -> None:
        super().set_state(state)
        self._actors.set_state(state["actors"])
        if self.feed:
            self.feed.set_state(state["feed"])
        self._unlogged_scores, self._recent_scores = state["scores"]
