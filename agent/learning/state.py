"""The form in which every stateful part saves itself: nested dictionaries of arrays and JSON values."""

from typing import Any, TypeAlias

import torch
from torch import Tensor

from auxreward.errors import AuxRewardError

State: TypeAlias = dict[str, Any]


class DivergedError(AuxRewardError):
    def __init__(self) -> None:
        super().__init__("training diverged: a loss or weight is not finite. Start anew with a lower --learning-rate.")


def tensor_state(tensors: dict[str, Tensor]) -> State:
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise DivergedError
    return {name: tensor.detach().cpu().contiguous().numpy() for name, tensor in tensors.items()}


def restore_tensors(tensors: dict[str, Tensor], state: State) -> None:
    """Copy in place, so that layouts and captured CUDA graphs stay valid."""
    for name, tensor in tensors.items():
        tensor.detach().copy_(torch.from_numpy(state[name]))
