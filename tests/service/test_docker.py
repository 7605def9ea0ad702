"""The Compose files, and the service image's own commands. These tests need no Docker engine, and use none."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from auxreward import RewardClient

from .models import model_file, stacks
from .probes import free_port

ROOT = Path(__file__).parents[2]
OWN_ENVIRONMENT = dict(os.environ)
"""As it was before `private_home`, so that pip finds its settings and its cache."""
PUBLISHED = [{"host_ip": "127.0.0.1", "published": "8000", "target": 8000}]


def compose(*overlays):
    for program in (["docker-compose"], ["docker", "compose"]):
        if shutil.which(program[0]) and not subprocess.run([*program, "version"], capture_output=True).returncode:
            files = [f"--file=docker-compose{overlay}.yml" for overlay in ("", *overlays)]
            command = [*program, *files, "--profile", "agent", "config", "--format", "json"]
            return json.loads(subprocess.run(command, cwd=ROOT, capture_output=True, check=True).stdout)["services"]
    pytest.skip("needs docker-compose")


def ports(service):
    return [{key: port[key] for key in PUBLISHED[0]} for port in service.get("ports", [])]


def service_stage():
    """The service image's instructions, as (keyword, argument)."""
    stage = (ROOT / "docker" / "Dockerfile").read_text().replace("\\\n", "").partition("AS service\n")[2]
    return re.findall(r"^([A-Z]+) (.*)$", stage, re.MULTILINE)


def test_compose_serves_on_loopback_from_a_named_volume():
    services = compose()
    reward, agent = services["reward"], services["agent"]
    assert ports(reward) == PUBLISHED
    assert [(volume["type"], volume["target"]) for volume in reward["volumes"]] == [("volume", "/data")]
    assert reward["command"] == [*json.loads(dict(service_stage())["CMD"]), "--allowed-host", "reward"]
    assert dict(service_stage())["USER"] != "root"
    assert (agent["profiles"], agent["command"][-1]) == (["agent"], "http://reward:8000")


def test_the_gpu_overlay_insists_on_the_gpu():
    reward = compose(".gpu")["reward"]
    assert reward["command"] == [*compose()["reward"]["command"], "--device", "cuda"]
    assert reward["build"]["args"] == {"EXTRA": "gpu"}
    assert reward["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]


def test_the_replicas_overlay_publishes_only_the_proxy():
    services = compose(".replicas")
    assert (ports(services["reward"]), ports(services["proxy"])) == ([], PUBLISHED)
    assert services["reward"]["deploy"]["replicas"] == 2


def test_the_images_install_and_start_commands_work_in_a_clean_environment(tmp_path):
    reward, instructions, port = compose()["reward"], dict(service_stage()), free_port()

    def here(text):
        """The same command, with the container's folders, address and port swapped for the test's."""
        text = text.replace("0.0.0.0", "127.0.0.1").replace("8000", str(port))
        return re.sub(r"(?<![\w/])/(src|opt|data)\b", lambda found: f"{tmp_path}{found[0]}", text)

    (source := tmp_path / "src").mkdir()
    for entry in re.findall(r"^!(.+)$", (ROOT / ".dockerignore").read_text(), re.MULTILINE):
        (shutil.copytree if (ROOT / entry).is_dir() else shutil.copy)(ROOT / entry, source / entry)
    settings = dict(pair.split("=") for pair in f"{instructions['ARG']} {here(instructions['ENV'])}".split())
    install = here(instructions["RUN"]).replace("python -m", f"{shlex.quote(sys.executable)} -m")
    subprocess.run(install, shell=True, check=True, cwd=tmp_path, env=OWN_ENVIRONMENT | settings | {"PIP_COMPILE": "0"})
    assert not list(tmp_path.glob("opt/venv/lib/*/site-packages/torch"))

    container = {
        "cwd": tmp_path,
        "text": True,
        "env": settings | {"PATH": here("/opt/venv/bin"), "AUXREWARD_TOKEN": ""},
    }
    health_check = list(map(here, reward["healthcheck"]["test"][1:]))
    assert subprocess.run(health_check, capture_output=True, **container).returncode != 0
    with subprocess.Popen(list(map(here, reward["command"])), stdout=subprocess.PIPE, **container) as process:
        try:
            url = process.stdout.readline().split()[-1]
            subprocess.run(health_check, check=True, **container)
            token = subprocess.check_output(["auxreward", "token"], **container).strip()
            with RewardClient(url, token=token) as client:
                assert (client.rewards(stacks(1)).ref, client.q_values(stacks(1)).ref) == ("breakout@1", "breakout-q@1")
                client.push(model_file(1), "breakout", promote=True)
                assert client.rewards(stacks(1)).ref == "breakout@2"
        finally:
            process.terminate()
