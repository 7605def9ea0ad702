"""Losses as pure functions. Each returns one value per transition; `tm1` is time t − 1."""

import torch
from torch import Tensor
from torch.nn import functional


def double_q_target(reward_t: Tensor, discount_t: Tensor, q_t_selector: Tensor, q_t_value: Tensor) -> Tensor:
    """One network picks the next action and the other values it (van Hasselt et al. 2016)."""
    _check_shapes(q_t_selector.shape[:-1], reward_t.shape, discount_t.shape, q_t_value.shape[:-1])
    return reward_t + discount_t * _at(q_t_value, q_t_selector.argmax(-1))


def td_error(q_tm1: Tensor, a_tm1: Tensor, target_tm1: Tensor) -> Tensor:
    _check_shapes(q_tm1.shape[:-1], a_tm1.shape, target_tm1.shape)
    return target_tm1 - _at(q_tm1, a_tm1)


def zero_one_errors(q_tm1: Tensor, a_tm1: Tensor, discounted_value_t: Tensor) -> Tensor:
    """The paper's phase one, for every action: 1 for the demonstrated one, 0 for the rest, and one next state."""
    _check_shapes(q_tm1.shape[:-1], a_tm1.shape, discounted_value_t.shape)
    return _one_hot(q_tm1, a_tm1) + discounted_value_t[:, None] - q_tm1


def large_margin(q_tm1: Tensor, a_tm1: Tensor, margin: float) -> Tensor:
    """How far the demonstrated action is from leading every other by `margin` (Hester et al. 2018)."""
    _check_shapes(q_tm1.shape[:-1], a_tm1.shape)
    return (q_tm1 + margin * (1 - _one_hot(q_tm1, a_tm1))).amax(-1) - _at(q_tm1, a_tm1)


def action_gap(q_tm1: Tensor, a_tm1: Tensor) -> Tensor:
    """How far the action trails the best. Taking part of it off the target widens it (Bellemare et al. 2016)."""
    _check_shapes(q_tm1.shape[:-1], a_tm1.shape)
    return q_tm1.amax(-1) - _at(q_tm1, a_tm1)


def huber(error: Tensor, delta: float = 1.0) -> Tensor:
    return functional.huber_loss(error, torch.zeros_like(error), reduction="none", delta=delta)


def cross_entropy(logits: Tensor, probabilities: Tensor) -> Tensor:
    _check_shapes(logits.shape, probabilities.shape)
    return -(probabilities * logits.log_softmax(-1)).sum(-1)


def _at(values: Tensor, actions: Tensor) -> Tensor:
    return values.gather(-1, actions[..., None]).squeeze(-1)


def _one_hot(values: Tensor, actions: Tensor) -> Tensor:
    return torch.zeros_like(values).scatter_(-1, actions[..., None], 1.0)


def _check_shapes(*shapes: torch.Size) -> None:
    # Broadcasting would turn a stray axis into a wrong loss, in silence.
    if len(set(shapes)) > 1:
        raise ValueError(f"batch shapes differ: {shapes}")
