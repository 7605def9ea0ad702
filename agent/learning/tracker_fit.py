"""Teach a tracker from the demonstrations' pictures alone: its points should sit on whatever comes and goes."""

from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from agent.learning.pointer import SIDE
from agent.learning.pointer_fit import teach
from agent.learning.tracker import Tracker
from auxreward.manifest import Frames

_CLIPS = 8
_CLIP = np.arange(-2, 2)
_STEPS_AWAY = (6, 15, 40)
_SAMPLED_FRAMES = 400
_POINT_BLUR = 3.5
_LONGEST_STRIDE = 9
_REACH = 7


class _Movers(NamedTuple):
    """Pixels that show a thing in passing."""

    frames: Tensor
    places: Tensor
    shares: Tensor


def fit_tracker(frames: Frames, updates: int, seed: int) -> tuple[Tracker, float]:
    """Also returns the share of what moves that is within reach of a point."""
    torch.manual_seed(seed)
    random, tracker = np.random.default_rng([seed, 3]), Tracker()
    sample = np.linspace(0, len(frames) - 1, _SAMPLED_FRAMES).astype(np.int64)
    background = np.median(frames[sample], axis=0).astype(np.float32)
    tracker.background.copy_(torch.from_numpy(background))

    def loss_at(done: float) -> Tensor:
        steps = (random.integers(len(frames), size=(_CLIPS, 1)) + _CLIP).clip(0, len(frames) - 1)
        return _loss(tracker, torch.from_numpy(frames[steps]), _movers(frames, steps[:, 1:].ravel(), background), done)

    teach(tracker, updates, loss_at)
    shown = torch.from_numpy(frames.take(np.stack([sample - 1, sample], axis=1), axis=0, mode="clip"))
    movers = _movers(frames, sample, background)
    is_reached = _square_distances(tracker.locate(shown)[1], movers).amin(1) <= _REACH**2
    return tracker, float(movers.shares[is_reached].sum())


def _movers(frames: Frames, steps: NDArray[np.int64], background: NDArray[np.float32]) -> _Movers:
    """They differ from the background, from most of a little earlier and from most of a little later."""
    shown = frames[steps]
    before, after = (
        sum((frames.take(steps + way * away, axis=0, mode="clip") != shown).view(np.uint8) for away in _STEPS_AWAY)
        for way in (-1, 1)
    )
    contrast = np.abs(shown - background) * (2 * np.minimum(before, after) > len(_STEPS_AWAY))
    # A ball should not count for much less than a bat of ten times its size.
    nearby = np.stack([cv2.boxFilter(each, -1, (2 * _REACH - 1,) * 2, normalize=False) for each in contrast])
    frame, y, x = found = np.nonzero(contrast)
    weights = torch.from_numpy(contrast[found] / np.sqrt(nearby[found] + 100))
    return _Movers(torch.from_numpy(frame), torch.from_numpy(np.stack([x, y], axis=1)), weights / weights.sum())


def _loss(tracker: Tracker, clips: Tensor, movers: _Movers, done: float) -> Tensor:
    chances, points, _ = tracker.locate(clips)
    centres = tracker.centres
    blur = torch.exp(-((centres[:, None] - torch.arange(SIDE)) ** 2) / (2 * _POINT_BLUR**2))
    covers = (blur.T @ chances @ blur)[movers.frames, :, movers.places[:, 1], movers.places[:, 0]]
    # A second point on the same thing gains little, so they spread out. Later it gains nothing, or a point whose own
    # thing is hidden would learn to stray to another.
    covered = 1 - (1 - 0.98 * covers).prod(1) if done < 0.25 else covers.amax(1)
    uncovered = -movers.shares @ torch.log(covered + 1e-4)

    near = 1 / (1 + ((centres[:, None] - centres) / _LONGEST_STRIDE) ** 4)
    chances = torch.unflatten(chances, 0, (_CLIPS, -1))
    swapped = 1 - ((near @ chances[:, 1:2] @ near) * chances[:, ::2]).sum((3, 4)).mean()

    claims = movers.shares[:, None] * (covers / (covers.sum(1, keepdim=True) + 0.05)).detach()
    off_centre = (claims * torch.log1p(_square_distances(points, movers) / 9)).sum()
    jitter = torch.log1p(4 * torch.unflatten(points, 0, (_CLIPS, -1)).diff(n=2, dim=1) ** 2).mean()
    # First find the things, then keep to one each, and only then be exact.
    return uncovered + min(1, 4 * done) * swapped + min(1, max(0, 4 * done - 1)) * (3 * off_centre + 0.3 * jitter)


def _square_distances(points: Tensor, movers: _Movers) -> Tensor:
    return ((points[movers.frames] - movers.places[:, :, None]) ** 2).sum(1)
