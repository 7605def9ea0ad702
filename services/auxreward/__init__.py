"""Serve reward models and Q-networks for Atari, and call them."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from auxreward.catalog import ModelInfo, ModelVersion
    from auxreward.client.asynchronous import AsyncRewardClient
    from auxreward.client.calls import Prediction
    from auxreward.client.synchronous import RewardClient

__all__ = ["AsyncRewardClient", "ModelInfo", "ModelVersion", "Prediction", "RewardClient"]

# Imported on first use, so that `--help` does not wait for NumPy, pydantic and httpx.
_MODULE_OF = {
    "AsyncRewardClient": "client.asynchronous",
    "ModelInfo": "catalog",
    "ModelVersion": "catalog",
    "Prediction": "client.calls",
    "RewardClient": "client.synchronous",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULE_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
