"""How two versions' values disagree on the same frames."""

from typing import Final, Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from auxreward.manifest import Values

_WORST_STACKS: Final = 5


class Difference(BaseModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)

    first: str
    second: str
    stacks: int
    same_best_action: float
    """The share of stacks on which both give their highest value to the same action."""
    mean_absolute: float
    max_absolute: float
    mean_shift: dict[str, float]
    """For each action, the second's mean value less the first's."""
    worst_stacks: list[int]
    """Where they differ most, worst first."""

    @classmethod
    def between(cls, refs: tuple[str, str], first: Values, second: Values, actions: tuple[str, ...]) -> Self:
        shift = second.astype(np.float64) - first
        gaps = np.abs(shift).max(axis=1)
        worst = np.argsort(-gaps, kind="stable")[:_WORST_STACKS]
        return cls(
            first=refs[0],
            second=refs[1],
            stacks=len(shift),
            same_best_action=np.mean(first.argmax(axis=1) == second.argmax(axis=1)),
            mean_absolute=np.abs(shift).mean(),
            max_absolute=gaps.max(),
            mean_shift=dict(zip(actions, shift.mean(axis=0), strict=True)),
            worst_stacks=worst[gaps[worst] > 0].tolist(),
        )

    def describe(self) -> str:
        shifts = ", ".join(f"{action} {shift:+.3g}" for action, shift in self.mean_shift.items())
        return (
            f"{self.second} against {self.first}, on {self.stacks:,} stacks\n"
            f"  same best action     {self.same_best_action:.2%}\n"
            f"  absolute difference  mean {self.mean_absolute:.3g}, max {self.max_absolute:.3g}\n"
            f"  mean shift           {shifts}\n"
            f"  worst stacks         {', '.join(map(str, self.worst_stacks)) or 'none'}"
        )
