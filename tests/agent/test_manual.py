"""The manual says what the code does."""

import json
import os
import re
import runpy
import subprocess
import sys
import tomllib
from operator import methodcaller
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
                for on_journey, value in zip((False, True), cell.split("; "), strict=False):
                    stated, actual = (build_settings(kind, preset | more) for more in ({field: value}, {}))
                    resolve = methodcaller("resolved", "dqn", on_journey=on_journey)
                    assert resolve(stated) == resolve(actual), (flag, method)


def test_the_sweep_example_is_valid():
    (example,) = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/sweeps.md").read_text(), re.S)
    assert SweepSpec(**tomllib.loads(example)).variants["unserved"].interact == {"aux": "none"}


def test_links_within_the_manual_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.M)
                assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles], (
                    page.name,
                    anchor,
                )


def test_the_results_page_shows_the_data_file():
    publish = runpy.run_path(str(ROOT / "benchmarks/games/publish.py"))
    page = publish["PAGE"].read_text("utf-8")
    emptied = re.sub(r"(?<=[a-z0-9] -->\n)[^<]+(?=<!-- end)", "", page)
    assert len(emptied) < len(page) - 1000
    assert publish["filled"](emptied, json.loads(publish["RESULTS"].read_text())) == page


def commands_of(page):
    """Less those that install, or that start the server, which the test does itself on a free port."""
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)
    return "\n".join(line for line in "".join(blocks).splitlines() if not re.search("^make|docker| serve", line))


def run_script(script, folder, *server_flags):
    with local_server(folder / "store", *server_flags) as server:
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        environment = os.environ | {"PATH": path, "AUXREWARD_URL": server.url, "AUXREWARD_TOKEN": server.token}
        script = script.replace("http://127.0.0.1:8000", server.url)
        done = subprocess.run(["bash", "-ec", script], cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_readmes_commands_ask_for_a_reward_train_and_swap(tmp_path):
    # The same commands, with less work.
    script = commands_of("README.md").replace("--steps 20000", "--steps 300").replace("--updates 2000", "--updates 5")
    script = script.replace("agent.interact", "agent.interact --steps 40")
    output = run_script(script, tmp_path, "--preload", str(ROOT / "models"))
    for sign in ('"rewards":[[', "starting weights: breakout-q@1", "breakout@2 is live"):
        assert sign in output


def test_the_tutorials_commands_lead_from_play_to_a_report(tmp_path):
    # A scripted log stands in for the person at the keyboard, whose window has tests of its own.
    (tmp_path / "log.csv").write_text("action\n" + ("UP\n" * 160 + "NOOP\n" * 40) * 4)
    script = commands_of("docs/tutorial.md").replace("demos record", "demos import log.csv").replace("sleep 30", "")
    script = re.sub(r"(--updates \d)000", r"\1", re.sub(r"(--steps \d0)000", r"\1 --envs 2", script))
    script = script.replace("agent.pretrain", "agent.pretrain --tracker-updates 5")
    output = run_script(script.replace("--episodes 10", "--episodes 1 --max-frames 200"), tmp_path)
    assert "freeway@2 is live" in output
    assert "Resuming from step 30" in output
    assert (tmp_path / "report.html").read_text("utf-8").count("freeway@") >= 2
    assert (tmp_path / "kept.mp4").exists()
