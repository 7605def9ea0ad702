"""The sizes of the networks, and the updates that suit each."""

from typing import Literal, NamedTuple, TypeAlias

from auxreward.errors import AuxRewardError

Architecture: TypeAlias = Literal["points", "fovea", "compact", "dqn"]

KERNELS_AND_STRIDES = ((8, 4), (4, 2), (3, 1))


class Layout(NamedTuple):
    filters: tuple[int, ...]
    """With none, an eye does the seeing."""
    units: int
    second_units: int
    """A second dense layer, after layer normalisation. 0 leaves both out."""
    sees_changes: bool
    batch_size: int
    learning_rate: float
    adam_epsilon: float
    eye: str = ""
    """The name of that eye's weights."""


LAYOUTS: dict[Architecture, Layout] = {
    "points": Layout(
        (), 256, 128, sees_changes=False, batch_size=128, learning_rate=2e-3, adam_epsilon=1e-5, eye="tracker"
    ),
    "fovea": Layout(
        (), 256, 128, sees_changes=False, batch_size=64, learning_rate=1e-3, adam_epsilon=1e-5, eye="fovea"
    ),
    "compact": Layout((16, 16), 256, 128, sees_changes=True, batch_size=32, learning_rate=5e-4, adam_epsilon=1e-5),
    "dqn": Layout((32, 64, 64), 512, 0, sees_changes=False, batch_size=32, learning_rate=1e-4, adam_epsilon=1.5e-4),
}


def choose_architecture(asked: Architecture | None, given: Architecture | None, source: str | None) -> Architecture:
    """`given` is that of the starting weights, which come from `source`."""
    if asked and given and asked != given:
        raise AuxRewardError(f"{source} has other layers. Pass --network {given}.")
    return asked or given or "compact"
