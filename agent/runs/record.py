"""A run's config.json: what it was told, and what it found."""

import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from auxreward.errors import AuxRewardError

RECORD_FILE = "config.json"
FORMAT_VERSION = 1


class RunRecord(BaseModel):
    format_version: int = FORMAT_VERSION
    command: str
    settings: dict[str, Any]
    inputs: dict[str, Any]
    """The game, the actions, and the digests of the models and demonstrations that the run began from."""
    packages: dict[str, str]


def read_record(folder: Path, command: str | None = None) -> RunRecord | None:
    path = folder / RECORD_FILE
    if not path.is_file():
        return None
    try:
        stored = json.loads(path.read_bytes())
        if stored["format_version"] > FORMAT_VERSION:
            raise AuxRewardError(f"{folder} has run format {stored['format_version']}. Upgrade auxreward to open it.")
        record = RunRecord.model_validate(stored)
    except (ValueError, KeyError, TypeError):
        raise AuxRewardError(f"{path} is damaged, or is not a run's record.") from None
    if command and record.command != command:
        raise AuxRewardError(f"{folder} is a run of agent.{record.command}, not of agent.{command}.")
    return record
