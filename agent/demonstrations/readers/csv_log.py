"""Action logs as CSV: one row for each emulator frame, with an action and perhaps a reward."""

import csv
import io
import json
import math
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

import numpy as np

from agent.demonstrations.log import MAX_EPISODE_FRAMES, Log, check_length, from_minimal_indices
from agent.emulator.games import ACTION_NAMES
from auxreward.errors import AuxRewardError

STEP_COLUMN = "agent_step"
"""Optional. It is -1 on the idle frames before the agent's first step."""

_SEPARATORS = ",;\t| "
_HEADER_WITHIN_LINES = 100
_ACTION_TITLE = re.compile(r"(ale)?actions?(id|ids|index|name|names)?")
_REWARD_TITLE = re.compile(r"(raw|game|unclipped)?rewards?")


class _Header(NamedTuple):
    line: int
    separator: str
    titles: list[str]
    action: int
    reward: int | None


def read_csv_log(source: str, content: bytes, game: str, *, minimal_ids: bool = False) -> Log:
    lines = io.StringIO(content.decode(json.detect_encoding(content), errors="replace"), newline=None)
    header = _find_header(source, list(islice(lines, _HEADER_WITHIN_LINES)))
    lines.seek(0)
    step_column = header.titles.index("agentstep") if "agentstep" in header.titles else None
    actions, numbered, rewards, noops = [], [], [], 0
    for line, cells in islice(_rows(source, lines, header), MAX_EPISODE_FRAMES + 1):
        try:
            action, is_number = _action(cells[header.action])
            rewards.append(math.nan if header.reward is None else _reward(cells[header.reward]))
        except ValueError as error:
            raise AuxRewardError(f"{source}, line {line}: {error}") from None
        actions.append(action)
        numbered.append(is_number)
        noops += step_column is not None and cells[step_column].strip() == "-1"
    check_length(source, len(actions))
    ids = np.array(actions, np.uint8)
    if minimal_ids:
        ids = np.where(numbered, from_minimal_indices(source, game, ids * np.array(numbered)), ids)
    return Log(source, ids, np.array(rewards), None if step_column is None else noops)


def _rows(source: str, lines: Iterator[str], header: _Header) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(islice(lines, header.line, None), delimiter=header.separator, skipinitialspace=True)
    try:
        for cells in reader:
            cells += [""] * (len(header.titles) - len(cells))
            action = cells[header.action]
            if action.isdigit() or ("".join(cells).strip() and _title(action) != header.titles[header.action]):
                yield header.line + reader.line_num, cells
    except csv.Error as error:
        raise AuxRewardError(f"{source}, line {header.line + reader.line_num}: not valid CSV ({error}).") from None


def _find_header(source: str, lines: list[str]) -> _Header:
    """The fullest line that names an action column, so that a title above it may say "actions" too."""
    found = []
    for number, line in enumerate(lines, 1):
        for separator in _SEPARATORS:
            cells = next(csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True), [])
            titles = [_title(cell) for cell in cells]
            actions, rewards = (_columns(pattern, titles) for pattern in (_ACTION_TITLE, _REWARD_TITLE))
            if actions and (separator != " " or not set(line) & set(_SEPARATORS[:-1])):
                header = _Header(number, separator, titles, actions[0], rewards[0] if rewards else None)
                found.append(((bool(rewards), separator != " ", len(titles)), header))
    if not found:
        raise AuxRewardError(
            f"{source} is not a format that can be imported: an atari-reset .demo, an Atari-HEAD trial, a Minari "
            "dataset, or a CSV. A CSV needs a header row with a column named action, and may have one named reward."
        )
    header = max(found, key=lambda ranked: ranked[0])[1]
    for column in (header.action, header.reward):
        if column is not None and header.titles.count(header.titles[column]) > 1:
            raise AuxRewardError(f"{source}, line {header.line}: two columns are named {header.titles[column]}.")
    return header


def _columns(pattern: re.Pattern[str], titles: list[str]) -> list[int]:
    """Plainest title first, as `action` before `action_name`."""
    return sorted((column for column, title in enumerate(titles) if pattern.fullmatch(title)), key=lambda c: titles[c])


def _title(cell: str) -> str:
    return re.sub(r"\(.*\)|[\W_]", "", cell.lower())


@lru_cache(maxsize=1024)
def _action(cell: str) -> tuple[int, bool]:
    """The action, and whether it was given as a number."""
    name = re.sub(r"^(ACTION|PLAYERA)", "", _title(cell).upper())
    if name in ACTION_NAMES:
        return ACTION_NAMES.index(name), False
    if (number := _number(cell)) in range(len(ACTION_NAMES)):
        return int(number), True
    raise ValueError(f"{cell[:40]!r} is not an action. Use ALE's ids, 0 to 17, or its names, such as RIGHTFIRE.")


@lru_cache(maxsize=1024)
def _reward(cell: str) -> float:
    reward = _number(cell)
    if cell.strip() and not math.isfinite(reward):
        raise ValueError(f"{cell[:40]!r} is not a reward. Give a number, or leave the cell empty.")
    return reward


def _number(cell: str) -> float:
    """NaN if it is none. Rewards are whole numbers and replay checks each, so 1,000 can safely be read as 1000."""
    text = re.sub(r"[\s']", "", cell).replace("−", "-")
    if re.fullmatch(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?", text):
        text = text.replace(",", "")
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return math.nan
