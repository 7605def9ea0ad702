"""One demonstrated episode, as it is stored."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from agent.demonstrations.pictures import unpack_frames
from agent.emulator.atari import FRAME_SKIP, Step
from agent.emulator.games import NOOP

Actions: TypeAlias = NDArray[np.uint8]
"""ALE's full-set ids."""

Form: TypeAlias = Literal["replayable", "sampled", "pictures"]
"""What makes the frames: the steps' own actions, a per-frame log that an agent cannot follow, or stored pictures."""


def no_actions() -> Actions:
    return np.zeros(0, np.uint8)


@dataclass(frozen=True)
class Episode:
    """`actions`, `rewards` and `life_lost` have one item for each of the agent's steps."""

    source: str
    form: Form
    actions: Actions
    rewards: NDArray[np.float32]
    life_lost: NDArray[np.bool_]
    terminated: bool
    noops: int = 0
    """Idle frames between the game's true start and the first step."""
    original: Actions = field(default_factory=no_actions)
    """The per-frame log that this was re-timed or sampled from, if any."""
    original_score: float | None = None
    retiming_frames: int = 0
    """Emulator frames that re-timing spent."""
    retimed_score: float | None = None
    """What the re-timed form scored, even if it was too poor to keep."""
    pictures: bytes = b""
    """For the form `pictures`: the frames, compressed."""

    @classmethod
    def played(cls, source: str, noops: int, actions: Sequence[int], steps: Sequence[Step]) -> "Episode":
        return cls(
            source,
            "replayable",
            np.array(actions, np.uint8),
            np.array([step.reward for step in steps], np.float32),
            np.array([step.life_lost for step in steps], np.bool_),
            steps[-1].terminated,
            noops,
        )

    @property
    def score(self) -> float:
        return float(self.rewards.sum(dtype=np.float64))

    def frame_actions(self) -> Actions:
        """The action of each emulator frame from the true start. Only the forms that have a log replay."""
        if self.form == "sampled":
            return self.original
        return np.concatenate([np.full(self.noops, NOOP, np.uint8), self.actions.repeat(FRAME_SKIP)])

    def as_first_played(self) -> "Episode":
        """The same episode, but with the log from before any re-timing as its `frame_actions`."""
        return replace(self, form="sampled", noops=0) if len(self.original) else self

    def digest(self) -> str:
        """SHA-256 of all that a learner sees of it."""
        digest = hashlib.sha256(f"{self.form} {len(self.actions)} {self.noops} {self.terminated}".encode())
        for array in (self.actions, self.rewards.astype("<f4"), self.life_lost):
            digest.update(array.tobytes())
        if self.form == "sampled":
            digest.update(self.original.tobytes())
        for frame in unpack_frames(self.pictures):
            digest.update(frame.tobytes())
        return digest.hexdigest()
