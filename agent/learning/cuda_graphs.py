"""Replay a function as one CUDA graph, since launching its small kernels one by one takes most of the time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, cast

import torch
from numpy.typing import NDArray
from torch import Tensor

Result = TypeVar("Result")

# Libraries set themselves up in the first calls, which a graph cannot record.
_EAGER_CALLS = 3


@dataclass
class _Recording:
    inputs: list[Tensor]
    calls: int = 0
    graph: torch.cuda.CUDAGraph | None = None
    output: object = None


class CudaGraphs(Generic[Result]):
    """One graph for each set of input shapes. The function returns a tensor or nothing."""

    def __init__(self, function: Callable[..., Result]) -> None:
        self._function = function
        self._recordings: dict[tuple[torch.Size, ...], _Recording] = {}

    def __call__(self, *arrays: NDArray[Any] | Tensor) -> Result:
        tensors = [array if isinstance(array, Tensor) else torch.from_numpy(array).pin_memory() for array in arrays]
        shapes = tuple(tensor.shape for tensor in tensors)
        if shapes not in self._recordings:
            self._recordings[shapes] = _Recording([torch.empty_like(tensor, device="cuda") for tensor in tensors])
        recording = self._recordings[shapes]
        for slot, tensor in zip(recording.inputs, tensors, strict=True):
            slot.copy_(tensor, non_blocking=True)
        recording.calls += 1
        if recording.calls <= _EAGER_CALLS:
            return self._function(*recording.inputs)
        if recording.graph is None:
            recording.graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(recording.graph):
                recording.output = self._function(*recording.inputs)
        recording.graph.replay()
        return cast(Result, recording.output.clone() if isinstance(recording.output, Tensor) else None)
