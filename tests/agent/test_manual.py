"""The manual says what the code does."""

import re
import tomllib
from pathlib import Path

from agent.runs.flags import build_settings
from agent.runs.settings import InteractSettings, PretrainSettings
from agent.sweeps.spec import SweepSpec

ROOT = Path(__file__).parents[2]


def test_the_table_of_presets_is_true():
    rows = re.findall(r"^\| `--([a-z0-9-]+)`[^|]*\|(.*\|.*\|.*\|.*)\|$", (ROOT / "docs/methods.md").read_text(), re.M)
    assert len(rows) > 20
    for flag, cells in rows:
        field = flag.replace("-", "_")
        kind = InteractSettings if field in InteractSettings.model_fields else PretrainSettings
        for method, cell in zip(["guided", "paper", "dqfd", "pddqn"], map(str.strip, cells.split("|")), strict=True):
            if cell:
                preset = {"method": method, "demos": "any"}
                assert build_settings(kind, preset | {field: cell}) == build_settings(kind, preset), (flag, method)


def test_the_sweep_example_is_valid():
    (example,) = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/sweeps.md").read_text(), re.S)
    assert SweepSpec(**tomllib.loads(example)).variants["unserved"].interact == {"aux": "none"}
