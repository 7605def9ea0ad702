"""Where and how the networks compute."""

from collections.abc import Callable
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from agent.learning.distinct import find_distinct
from agent.learning.fields import Device, Precision
from agent.learning.network import Network, Pixels
from auxreward.errors import AuxRewardError
from auxreward.manifest import Frames, Values

# A batch of 32 has too little work for more.
_MOST_THREADS = 4
_EAGER_CALLS = 3


class Backend:
    def __init__(self, device: Device, precision: Precision = "auto", threads: int | None = None) -> None:
        if device == "cuda" and not torch.cuda.is_available():
            raise AuxRewardError(
                "--device cuda needs a GPU and a CUDA build of torch. Pass --device cpu to go without."
            )
        self.on_gpu = device != "cpu" and torch.cuda.is_available()
        self.device = torch.device("cuda" if self.on_gpu else "cpu")
        if precision == "auto":
            precision = "bfloat16" if not self.on_gpu and torch.cpu._is_avx512_bf16_supported() else "float32"
        self.precision = precision
        self._dtype: torch.dtype = getattr(torch, precision)
        self.threads = threads or min(torch.get_num_threads(), _MOST_THREADS)
        # Adam's averages for silent units decay into denormals, on which a CPU is many times slower.
        torch.set_flush_denormal(True)
        torch.set_num_threads(self.threads)

    def __str__(self) -> str:
        where = torch.cuda.get_device_name() if self.on_gpu else f"the CPU, {self.threads} threads"
        return f"{where}, {self.precision}"

    def place(self, network: Network) -> Network:
        for layer in network.convolutions:
            layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last)
        return network.to(self.device)

    def pixels(self, stacks: Tensor) -> Pixels:
        if self.on_gpu:
            return stacks.to(self._dtype, memory_format=torch.channels_last)
        if self._dtype == torch.float32:
            return find_distinct(stacks.numpy())
        # The quickest way to channels-last on a CPU.
        return torch.stack(stacks.unbind(1), dim=-1).to(self._dtype).permute(0, 3, 1, 2)

    def bind(self, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        """Make a function of tensors take arrays. On a GPU the call returns before its result is ready."""
        if self.on_gpu:
            return _CudaGraphs(function)
        return lambda *arrays: function(*map(torch.from_numpy, arrays))

    def predictor(self, network: Network) -> Callable[[Frames], Values]:
        forward = self.bind(torch.no_grad()(lambda stacks: network(self.pixels(stacks))))
        return lambda stacks: forward(stacks).cpu().numpy()


class _CudaGraphs:
    """Replays a function as one CUDA graph per batch size: launching its kernels one by one takes most of the time."""

    def __init__(self, function: Callable[..., Tensor]) -> None:
        self._function = function
        self._inputs: dict[int, list[Tensor]] = {}
        self._calls: dict[int, int] = {}
        self._graphs: dict[int, tuple[torch.cuda.CUDAGraph, Tensor]] = {}

    def __call__(self, *arrays: NDArray[Any]) -> Tensor:
        size = len(arrays[0])
        pinned = [torch.from_numpy(array).pin_memory() for array in arrays]
        if size not in self._inputs:
            self._inputs[size] = [torch.empty_like(tensor, device="cuda") for tensor in pinned]
        inputs = self._inputs[size]
        for on_gpu, on_host in zip(inputs, pinned, strict=True):
            on_gpu.copy_(on_host, non_blocking=True)
        if size not in self._graphs:
            # Libraries set themselves up in the first calls, which a graph cannot record.
            self._calls[size] = self._calls.get(size, 0) + 1
            if self._calls[size] <= _EAGER_CALLS:
                return self._function(*inputs)
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                self._graphs[size] = graph, self._function(*inputs)
        graph, output = self._graphs[size]
        graph.replay()
        return output.clone()
