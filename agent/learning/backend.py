"""Where and how the networks compute."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from agent.emulator.workers import core_count
from agent.learning.cuda_graphs import CudaGraphs
from agent.learning.distinct import find_distinct
from agent.learning.fields import Device, Precision
from agent.learning.layouts import Architecture
from agent.learning.network import Network
from agent.learning.transitions import Inputs
from agent.learning.trunk import Pixels
from auxreward.errors import AuxRewardError
from auxreward.manifest import Values

A = TypeVar("A")
B = TypeVar("B")

# A batch of 32 has too little work for more.
_MOST_THREADS = 8
_LARGE_BLOCK_BYTES = 31 << 20


class Backend:
    def __init__(
        self, architecture: Architecture, device: Device, precision: Precision = "auto", threads: int | None = None
    ) -> None:
        self.architecture = architecture
        if device == "cuda" and not torch.cuda.is_available():
            raise AuxRewardError(
                "--device cuda needs a GPU and a CUDA build of torch. Pass --device cpu to go without."
            )
        self.on_gpu = device != "cpu" and torch.cuda.is_available()
        self.device = torch.device("cuda" if self.on_gpu else "cpu")
        if precision == "auto":
            # The compact network takes small differences of large sums, for which bfloat16 is too coarse.
            gains = architecture == "dqn" and not self.on_gpu and torch.cpu._is_avx512_bf16_supported()
            precision = "bfloat16" if gains else "float32"
        self.precision = precision
        self._dtype: torch.dtype = getattr(torch, precision)
        self.threads = threads or min(core_count(), _MOST_THREADS)
        # Two tasks on a core each get far more done than each operation split across both.
        # CUDA graphs are recorded on one thread.
        lanes = 1 if self.on_gpu else min(2, self.threads)
        set_up_thread(each := 1 if self.on_gpu else self.threads // lanes)
        self._second_lane = ThreadPoolExecutor(1, initializer=set_up_thread, initargs=(each,)) if lanes > 1 else None
        # Freeing one large block teaches glibc to keep freed memory, which spares each update thousands of page faults.
        np.empty(_LARGE_BLOCK_BYTES, np.uint8)

    def __str__(self) -> str:
        where = torch.cuda.get_device_name() if self.on_gpu else f"the CPU, {self.threads} threads"
        return f"{where}, {self.precision}"

    def place(self, network: Network) -> Network:
        for layer in network.convolutions:
            layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last)
        return network.to(self.device)

    def pixels_ahead(self, network: Network, stacks: Inputs) -> Inputs | Pixels:
        """Do the work of `pixels` now, unless it belongs in a CUDA graph."""
        return stacks if self.on_gpu else self.pixels(network, torch.from_numpy(stacks))

    def pixels(self, network: Network, stacks: Pixels) -> Pixels:
        """The network's input for `uint8` stacks. What is prepared already, or seen by an eye, passes through."""
        if not isinstance(stacks, Tensor) or stacks.dtype != torch.uint8:
            return stacks
        stacks = stacks & network.visible
        if self.on_gpu:
            return stacks.to(self._dtype, memory_format=torch.channels_last)
        if self._dtype == torch.float32:
            return find_distinct(stacks.numpy(), len(network.convolutions))
        # The quickest way to channels-last on a CPU.
        return torch.stack(stacks.unbind(1), dim=-1).to(self._dtype).permute(0, 3, 1, 2)

    def side_by_side(self, first: Callable[[], A], second: Callable[[], B]) -> tuple[A, B]:
        """Run two tasks of which neither writes what the other reads."""
        if self._second_lane is None:
            return first(), second()
        other = self._second_lane.submit(second)
        return first(), other.result()

    def bind(self, function: Callable[..., A]) -> Callable[..., A]:
        """Make a function of tensors take arrays too. On a GPU the call returns before its result is ready."""
        if self.on_gpu:
            return CudaGraphs(function)
        return lambda *arrays: function(*(torch.from_numpy(a) if isinstance(a, np.ndarray) else a for a in arrays))

    def predictor(self, network: Network) -> Callable[[Inputs], Values]:
        forward = self.bind(torch.no_grad()(lambda stacks: network(self.pixels(network, stacks))))
        return lambda stacks: forward(stacks).cpu().numpy()


def set_up_thread(torch_threads: int) -> None:
    # Adam's averages for silent units decay into denormals, on which a CPU is many times slower.
    torch.set_flush_denormal(True)
    torch.set_num_threads(torch_threads)
