"""Refuse a replay that would outgrow the memory, before hours are spent filling it."""

from pathlib import Path

import psutil

from agent.learning.eye import Eye
from agent.learning.replay import OnlineReplay
from auxreward.errors import AuxRewardError

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
_SHARE_FOR_REPLAY = 0.9


def check_replay_fits(size: int, action_count: int, eye: Eye | None) -> None:
    free = psutil.virtual_memory().available
    if _CONTAINER_LIMIT.exists() and (limit := _CONTAINER_LIMIT.read_text().strip()).isdecimal():
        free = min(free, int(limit) - psutil.Process().memory_info().rss)
    each = OnlineReplay.bytes_per_slot(action_count, eye)
    most = int(free * _SHARE_FOR_REPLAY / each)
    if size > most:
        raise AuxRewardError(
            f"a replay of {size:,} transitions needs {size * each / 1e9:.1f} GB, and {free / 1e9:.1f} GB is free. "
            f"Pass --replay-size {int(most * _SHARE_FOR_REPLAY) // 1000 * 1000} or less."
        )
