"""The manual says what the code does."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

from agent.runs.flags import build_settings
from agent.runs.settings import InteractSettings, PretrainSettings
from agent.sweeps.spec import SweepSpec
from auxreward.launch import local_server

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


def test_the_readmes_commands_ask_for_a_reward_train_and_swap(tmp_path):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.S)
    lines = [line for block in blocks for line in block.splitlines() if not re.search("^make|docker|serve", line)]
    # The same commands, with less work.
    script = "\n".join(lines).replace("--steps 20000", "--steps 300").replace("--updates 2000", "--updates 5")
    script = re.sub(r"agent\.interact", "agent.interact --steps 40", script)
    with local_server(tmp_path / "store", "--preload", str(ROOT / "models")) as server:
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        environment = os.environ | {"PATH": path, "AUXREWARD_URL": server.url, "AUXREWARD_TOKEN": server.token}
        script = script.replace("http://127.0.0.1:8000", server.url)
        done = subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for sign in ('"rewards":[[', "starting weights: breakout-q@1", "breakout@2 is live"):
        assert sign in done.stdout
