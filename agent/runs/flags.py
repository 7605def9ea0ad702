"""Settings from their sources. The later wins: defaults, the method's preset, a resumed run, a file, flags."""

import argparse
import difflib
import sys
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import tyro
from pydantic import BaseModel, create_model

from agent.learning.fields import named_mistakes
from agent.learning.methods import PRESETS
from agent.runs.record import read_record
from agent.runs.settings import RunSettings
from auxreward.errors import AuxRewardError

Model = TypeVar("Model", bound=BaseModel)
Run = TypeVar("Run", bound=RunSettings)


def flag(field: str) -> str:
    return "--" + field.replace("_", "-")


def build_settings(kind: type[Run], values: Mapping[str, Any]) -> Run:
    return kind(**_over_preset(kind, values))


def parse_settings(kind: type[Run], arguments: Sequence[str] | None = None) -> Run:
    arguments = [*(sys.argv[1:] if arguments is None else arguments)]
    # These flags choose the defaults of all the others, so they are read first.
    early = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    early.add_argument("--method", nargs="?")
    early.add_argument("--config", type=Path, nargs="?")
    early.add_argument("--out", type=Path, nargs="?")
    early.add_argument("--resume", action="store_true", default=None)
    chosen = {key: value for key, value in vars(early.parse_known_args(arguments)[0]).items() if value is not None}
    values = (read_toml(chosen["config"]) if "config" in chosen else {}) | chosen
    if values.get("resume") and "out" in values and (record := read_record(Path(str(values["out"])), kind.command)):
        values = record.settings | values
    return parse_flags(kind, arguments, program=f"python -m agent.{kind.command}", **_over_preset(kind, values))


def parse_flags(kind: type[Model], arguments: Sequence[str] | None = None, *, program: str, **defaults: Any) -> Model:
    # Field by field, because the whole need not be valid until the flags are in.
    fields: dict[str, Any] = {name: kind.model_fields[name].rebuild_annotation() for name in defaults}
    with named_mistakes():
        typed = dict(create_model("Defaults", **fields)(**defaults))
    return tyro.cli(
        kind, args=arguments, default=kind.model_construct(**typed) if typed else tyro.MISSING_NONPROP, prog=program
    )


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return _snake_keys(tomllib.loads(path.read_text("utf-8-sig")))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise AuxRewardError(f"{path} is not valid TOML: {error}") from None


def _snake_keys(table: dict[str, Any]) -> dict[str, Any]:
    return {key.replace("-", "_"): _snake_keys(item) if isinstance(item, dict) else item for key, item in table.items()}


def _over_preset(kind: type[RunSettings], values: Mapping[str, Any]) -> dict[str, Any]:
    fields = kind.model_fields
    for key in values.keys() - fields.keys():
        hint = "".join(f" Did you mean {close}?" for close in difflib.get_close_matches(key, fields, n=1))
        raise AuxRewardError(f"{kind.command} has no setting {key!r}.{hint}")
    preset = PRESETS.get(str(values.get("method")), {})
    return {key: value for key, value in preset.items() if key in fields} | dict(values)
