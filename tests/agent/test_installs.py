"""The wheel, outside the checkout."""

import os
import re
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.agent.support import finish, metrics, start

ROOT = Path(__file__).parents[2]


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *map(str, arguments)], check=True)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    pip("wheel", "--no-deps", "--wheel-dir", folder, ROOT)
    return next(folder.glob("*.whl"))


def test_a_small_quickstart_does_every_stage_from_the_wheel_and_leaves_no_process(wheel, tmp_path, monkeypatch):
    pip("install", "--no-deps", "--target", site := tmp_path / "site", wheel)
    monkeypatch.setenv("PYTHONPATH", str(site))
    where = "import agent, auxreward; print(agent.__file__, auxreward.__file__)"
    assert subprocess.check_output([sys.executable, "-c", where], cwd=tmp_path, text=True).count(str(site)) == 2

    sizes = "--demo-steps 500 --reward-updates 10 --pretrain-updates 10 --steps 400 --episodes 1"
    sizes += " --tracker-updates 10"
    output = finish(start("quickstart", *sizes.split(), cwd=tmp_path))
    assert re.search(r"phase one +\d+\.\d .*\n +phase two +\d+\.\d", output)
    (out,) = (tmp_path / "runs").iterdir()
    assert metrics(out / "phase-two")[-1]["reward_model"] == "breakout@1"
    assert (out / "phase-two.mp4").stat().st_size > 1000
    _, alive = psutil.wait_procs([p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == str(tmp_path)], timeout=5)
    assert not alive
    for data in ("auxreward/py.typed", "auxreward/server/console/index.html", "agent/reports/report.html"):
        assert (site / data).exists()


def test_the_base_install_is_light_and_says_how_to_get_the_rest(wheel, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path], check=True)
    python = tmp_path / ("Scripts" if os.name == "nt" else "bin") / "python"
    pip("--python", python, "install", "--no-compile", "--constraint", ROOT / "constraints.txt", wheel)
    installed = {path.name.partition("-")[0] for path in tmp_path.rglob("*.dist-info")}
    assert "httpx" in installed
    assert not {"torch", "onnxruntime", "fastapi"} & installed
    for command, extra in [
        ("auxreward serve", "cpu"),
        ("agent.quickstart", "cpu,agent"),
        ("agent.evaluate x", "cpu,agent"),
    ]:
        done = subprocess.run([python, "-m", *command.split()], cwd=tmp_path, capture_output=True, text=True)
        assert done.stderr.endswith(f"pip install 'auxreward[{extra}] @ {wheel.as_uri()}'\n")
        assert done.stderr.count("\n") == 1
