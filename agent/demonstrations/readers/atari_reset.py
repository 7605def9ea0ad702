"""OpenAI's atari-reset `.demo` files: a pickled dict with one minimal-set action index for each frame."""

import io
import pickle
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agent.demonstrations.log import Log, check_length, from_minimal_indices
from auxreward.errors import AuxRewardError


class _Dtype:
    """Stands in for `numpy.dtype`, as `_Array` does for `ndarray`. The real ones can read bytes as object pointers."""

    def __init__(self, code: str, *_flags: object) -> None:
        self.code = code

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.code = state[1] + self.code

    def read(self, content: bytes) -> NDArray[Any]:
        if not re.fullmatch(r"[<>|=][biuf][1248]", self.code):
            raise ValueError("it holds an array of something other than numbers")
        return np.frombuffer(content, self.code)


class _Array:
    def __init__(self, *_layout: object) -> None:
        self.values: NDArray[Any] = np.zeros(0)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.values = _Dtype.read(state[2], state[4])


def _scalar(dtype: _Dtype, content: bytes) -> object:
    return _Dtype.read(dtype, content).item()


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        allowed = {"dtype": _Dtype, "ndarray": _Array, "_reconstruct": _Array, "scalar": _scalar}
        if module in ("numpy", "numpy.core.multiarray", "numpy._core.multiarray") and name in allowed:
            return allowed[name]
        raise pickle.UnpicklingError(f"it asks for {f'{module}.{name}'[:80]!r}, and only NumPy's numbers are allowed")


def read_atari_reset(source: str, content: bytes, game: str) -> Log:
    try:
        demo = _Unpickler(io.BytesIO(content)).load()
        if not isinstance(demo, dict) or "actions" not in demo:
            raise ValueError("it is not a dict with actions")
        indices = _numbers(demo["actions"])
        rewards = _numbers(demo["rewards"]) if "rewards" in demo else np.full(len(indices), np.nan)
        if not np.all((np.abs(indices) < 2**31) & (indices == indices.round())):
            raise ValueError("its actions are not whole numbers")
        if len(rewards) - len(indices) not in (0, 1):
            raise ValueError(f"it has {len(indices)} actions but {len(rewards)} rewards")
    # A damaged pickle can raise nearly anything.
    except Exception as error:
        reason = " ".join(str(error).split())[:200] or type(error).__name__
        raise AuxRewardError(f"{source} is a pickle, but not an atari-reset demo: {reason}.") from None
    check_length(source, len(indices))
    # Some have one more reward, for the reset.
    return Log(source, from_minimal_indices(source, game, indices.astype(np.int64)), rewards[-len(indices) :])


def _numbers(items: Any) -> NDArray[np.float64]:
    return np.fromiter(items.values if isinstance(items, _Array) else items, np.float64)
