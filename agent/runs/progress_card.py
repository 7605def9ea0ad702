"""How well a reward model places held-out pictures on its route."""

from pydantic import BaseModel

from agent.learning.waypoints import NEIGHBOURHOOD


class ProgressCard(BaseModel):
    journey_steps: int
    waypoints: int
    emulator_steps: int
    """Spent on replaying, probing and wandering."""
    test_steps: int
    accuracy: float
    """The share of held-out walks' pictures that are placed within `NEIGHBOURHOOD` waypoints."""

    def __str__(self) -> str:
        return (
            f"Progress: {self.waypoints:,} waypoints from the best episode's first {self.journey_steps:,} steps, "
            f"labelled from RAM in {self.emulator_steps:,} emulator steps. "
            f"{self.accuracy:.1%} of held-out pictures are placed within {NEIGHBOURHOOD} waypoints."
        )
