"""Phase two: play, and learn from the game's reward and the served one."""

from contextlib import closing, nullcontext
from pathlib import Path
from statistics import fmean
from threading import Event
from typing import Any

from agent.learning.backend import Backend
from agent.learning.batches import Sampler
from agent.learning.export import from_onnx
from agent.learning.learner import Learner
from agent.learning.methods import DEFAULT_DISCOUNT, ramp
from agent.learning.network import Network, new_network
from agent.learning.replay import OnlineReplay, Replay
from agent.learning.rewards import RewardMix
from agent.learning.state import State
from agent.learning.sum_tree import Slots
from agent.learning.transitions import Transitions
from agent.runs.actors import Actors
from agent.runs.folder import RunFolder, earlier_run, open_run
from agent.runs.memory import check_replay_fits
from agent.runs.q_training import QTraining
from agent.runs.reward_feed import RewardFeed
from agent.runs.settings import InteractSettings
from agent.runs.start import Start, choose_start, describe_start
from auxreward.errors import AuxRewardError
from auxreward.manifest import Manifest

_RECENT_EPISODES = 10


def interact(settings: InteractSettings) -> Path:
    """Returns the exported network's path."""
    earlier = earlier_run(settings)
    start = choose_start(settings, earlier)
    if settings.discount is None:
        inherited = earlier.settings["discount"] if earlier else start.init and start.init.manifest.discount
        settings = settings.model_copy(update={"discount": DEFAULT_DISCOUNT if inherited is None else inherited})
    check_replay_fits(settings.replay_size, len(start.actions))
    backend = Backend(settings.device, settings.precision, settings.threads)
    network = _starting_network(start, settings)
    with open_run(settings, start.inputs) as run:
        print(f"Phase two of {settings.method} for {start.game} on {backend}, in {run.path}.")
        print(describe_start(start, settings), flush=True)
        job = _PhaseTwo(start, network, backend, run, settings)
        with closing(job.feed) if job.feed else nullcontext():
            return job.train(settings.steps)


def _starting_network(start: Start, settings: InteractSettings) -> Network:
    if start.init is None:
        return new_network(len(start.actions), dueling=settings.dueling, seed=settings.seed)
    network = from_onnx(start.init.data, start.init.manifest, start.init.name)
    if network.dueling != settings.dueling:
        raise AuxRewardError(f"{start.init.name} has another head. Pass --{'' if network.dueling else 'no-'}dueling.")
    return network


class _PhaseTwo(QTraining):
    def __init__(
        self, start: Start, network: Network, backend: Backend, run: RunFolder, settings: InteractSettings
    ) -> None:
        alpha = settings.priority_alpha
        self._replay = OnlineReplay(
            settings.replay_size, len(start.actions), alpha=alpha, floor=settings.priority_floor
        )
        demos = None
        if start.demos and settings.demo_replay != "none":
            demos = Replay(Transitions.of_demonstrations(start.demos), alpha=alpha, floor=settings.demo_priority_floor)
        sampler = Sampler(settings, demos, self._replay, settings.fixed_demo_share, settings.seed)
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
        self.ring = self._replay.table.frames
        self.feed = RewardFeed(self._replay, start.reward, settings) if start.reward else None
        self._settings = settings
        self._actors = Actors(start.game, start.actions, self._replay, settings)
        self._q_values = backend.predictor(learner.online)
        self._unlogged_scores: list[float] = []
        self._recent_scores: list[float] = []

    def advance(self, stop: Event) -> None:
        """One step in each game. The updates and the reward request start first, to run beside the emulators."""
        settings = self._settings
        rewards = RewardMix.at_step(settings, self.step)
        if self.feed:
            if self.feed.take_swap(self.step, stop):
                self.learner.drop_next_batch()
            for slots in self.feed.collect(self.step, stop):
                self._tally_rewards(slots, rewards)

        count = min(settings.envs, settings.steps - self.step)
        greedy = self._q_values(self._actors.stacks()).argmax(axis=1)[:count]
        updates_due = (self.step + count - settings.learning_starts) // settings.update_every
        while self.learner.updates < updates_due and self.learner.sampler.can_draw:
            self.learner.update(rewards)
        slots = self._actors.slots[:count].copy()
        if self.feed:
            self.feed.ask(slots, self.step)
        scores = self._actors.play(greedy, ramp(1.0, settings.epsilon, self.step, settings.epsilon_steps))
        self.finish_updates()
        if not self.feed:
            self._replay.release(slots, 0.0)
            self._tally_rewards(slots, rewards)

        self.step += count
        self._unlogged_scores += scores
        self._recent_scores = (self._recent_scores + scores)[-_RECENT_EPISODES:]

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

    def _tally_rewards(self, slots: Slots, rewards: RewardMix) -> None:
        table = self._replay.table
        self.tally.add(
            game_reward=float(rewards.game_part(table.game_rewards[slots]).mean()),
            aux_reward=float(rewards.aux_part(table.served[slots], table.actions[slots]).mean()),
        )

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
