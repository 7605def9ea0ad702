"""Sweeps as real processes, locally and on two Ray nodes."""

import os
import secrets
import signal
import subprocess
import sys

import psutil
import pytest

from agent.runs.flags import read_toml
from agent.sweeps.plan import plan_trials
from agent.sweeps.spec import SweepSpec
from auxreward import RewardClient
from auxreward.errors import AuxRewardError
from auxreward.launch import local_server
from tests.agent.support import finish, metrics, start, wait_for_step, wait_until, write_model

TWO_NODES = """
import sys
from ray.cluster_utils import Cluster
cluster = Cluster()
for _ in range(2):
    cluster.add_node(num_cpus=1, object_store_memory=100_000_000, include_dashboard=False)
print(cluster.address, flush=True)
sys.stdin.read()
cluster.shutdown()
"""


def write_sweep(folder, url, demos, top="", game=""):
    (folder / "sweep.toml").write_text(
        f"out = '{folder / 'out'}'\nreward-url = '{url}'\n{top}\n[games.Breakout]\ndemos = '{demos}'\n{game}\n"
        "[pretrain]\nupdates = 5\nbatch_size = 4\ntracker_updates = 0\n"
        "[interact]\nsteps = 1000\nenvs = 2\nlearning_starts = 100\nupdate_every = 16\nbatch_size = 4\n"
        "replay_size = 2000\nlog_every = 100\ncheckpoint_every = 100\n"
        "[evaluate]\nprotocols = ['sticky']\nepisodes = 1\nmax_frames = 200\n"
    )
    return folder / "sweep.toml"


def plan(file):
    spec = SweepSpec(**read_toml(file))
    spec.out.mkdir(exist_ok=True)
    return plan_trials(spec, spec.cells(), {})


def test_a_sweep_is_the_product_of_its_axes_and_keeps_its_first_pins(models, demos, tmp_path):
    with local_server(tmp_path / "store", "--preload", str(models)) as server:
        client = RewardClient(server.url, token=server.token)
        second, third = (client.push(write_model(tmp_path / "m.onnx", "reward", seed=n), "breakout") for n in (1, 2))
        top = "methods = ['guided', 'paper', 'pddqn', 'plain']\nseeds = [0, 5]\n"
        top += "variants.plain = {method = 'guided', interact = {aux = 'none'}}"
        file = write_sweep(tmp_path, server.url, demos, top, f"reward_models = ['breakout', '{second.ref}']")
        trials = plan(file)
        client.promote(third)
        assert plan(file) == trials
    assert [trial.folder.relative_to(tmp_path / "out" / "breakout").as_posix() for trial in trials[6:]] == [
        "guided/breakout@1-seed-5",
        "guided/breakout@2-seed-5",
        "paper/breakout@1-seed-5",
        "paper/breakout@2-seed-5",
        "pddqn/seed-5",
        "plain/seed-5",
    ]
    phase_ones = [trial.stages[0].out.parent.name if trial.stages[1:] else None for trial in trials[:6]]
    assert phase_ones == ["guided", "guided", "paper", "paper", None, "guided"]
    assert trials[2].stages[0] == trials[3].stages[0]


def test_variants_share_a_phase_one_just_when_their_pretrain_tables_are_equal(service, demos, tmp_path):
    top = f"""methods = ['paper', 'same', 'other', 'preset', 'path', 'long']
    variants.paper = {{method = 'paper', pretrain = {{updates = 7, margin = 0.5}}}}
    variants.same = {{method = 'paper', pretrain = {{margin = 0.5, updates = 7}}, interact.aux = 'none'}}
    variants.other = {{method = 'paper', pretrain = {{updates = 8, margin = 0.5}}}}
    variants.preset = {{method = 'paper'}}
    variants.path = {{method = 'paper', pretrain.trunk = '../run'}}
    variants.long = {{method = 'paper', pretrain.trunk = '{"deep/" * 60}'}}"""
    folders = [trial.stages[0].out for trial in plan(write_sweep(tmp_path, service.url, demos, top))]
    assert folders[0] == folders[1] and len(set(folders)) == 5
    assert folders[0].name == "phase-one-margin=0.5-updates=7-seed-0"
    assert all(each.parent == tmp_path / "out" / "breakout" / "paper" and len(each.name) < 200 for each in folders)


@pytest.mark.parametrize(
    ("top", "game", "message"),
    [
        ("methods = ['ppo']", "", "unknown method 'ppo'"),
        ("sedes = [1]", "", "sedes"),
        ("", "interact.stpes = 5", "Did you mean steps"),
        ("", "interact.seed = 5", "the sweep sets it"),
        ("variants.'../up'.method = 'paper'", "", "pattern"),
        ("games.'../up'.game = 'pong'", "", "names a folder"),
        ("variants.x = {method = 'guided', ends_after = 'fit_reward'}", "methods = ['x']", "Add a .fit_reward. table"),
        ("variants.x = {method = 'pddqn', ends_after = 'pretrain'}", "methods = ['x']", "has none on breakout"),
    ],
)
def test_a_mistaken_sweep_is_refused_before_any_trial(service, demos, tmp_path, top, game, message):
    with pytest.raises(AuxRewardError, match=message):
        plan(write_sweep(tmp_path, service.url, demos, top, game))


def test_a_local_sweep_resumes_what_was_interrupted_and_skips_what_is_done(service, demos, tmp_path):
    file = write_sweep(tmp_path, service.url, demos, "seeds = [0, 1]")
    run = tmp_path / "out" / "breakout" / "guided" / "breakout@1-seed-0"
    process = start("sweep", file, "--workers", 1)
    wait_for_step(run, 200, process)
    children = psutil.Process(process.pid).children(recursive=True)
    process.terminate()
    finish(process, succeeds=False)
    assert not psutil.wait_procs(children, timeout=5)[1]
    assert "[2/2]" in finish(start("sweep", file))
    assert any("resumed_from" in line for line in metrics(run))
    written = (run / "q.onnx").stat().st_mtime_ns
    assert "2 are done" in finish(start("sweep", file))
    assert (run / "q.onnx").stat().st_mtime_ns == written


def test_a_sweep_fits_and_serves_its_own_reward_and_runs_only_what_is_asked(demos, tmp_path):
    top = "fit_reward.updates = 2\nmethods = ['guided', 'cloning', 'first']\nseeds = [0, 1]\n"
    top += "variants.cloning = {method = 'guided', ends_after = 'fit_reward'}\n"
    top += "variants.first = {method = 'guided', ends_after = 'pretrain'}"
    file = write_sweep(tmp_path, "", demos, top)
    file.write_text(file.read_text().replace("reward-url = ''", "").replace("steps = 1000", "steps = 200"))
    assert "no trial matches 'pong/*'" in finish(start("sweep", file, "--only", "pong/*"), succeeds=False)
    finish(start("sweep", file, "--only", "*/*/1"))
    game = tmp_path / "out" / "breakout"
    evaluated = {path.parents[1].relative_to(game).as_posix() for path in game.rglob("evaluations/*.json")}
    assert evaluated == {"reward", "guided/phase-one-seed-1", "guided/breakout@1-seed-1"}


@pytest.fixture
def cluster(tmp_path):
    """Two nodes of one CPU each, kept to this machine."""
    pytest.importorskip("ray")
    # Without this file Ray asks the clouds' metadata services where it runs, even with usage reporting off.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    environment = os.environ | {
        "HOME": str(tmp_path),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "http_proxy": "http://127.0.0.1:9",
        "no_proxy": "127.0.0.1,localhost",
    }
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with psutil.Popen([sys.executable, "-c", TWO_NODES], env=environment, **pipes) as process:
        address = process.stdout.readline().strip()
        assert address.startswith("127.0.0.1:")
        yield address, environment, [child for child in process.children() if child.name() == "raylet"]


def test_on_ray_a_trial_whose_worker_is_killed_resumes(cluster, service, demos, tmp_path):
    address, environment, nodes = cluster
    assert len(nodes) == 2
    file = write_sweep(tmp_path, service.url, demos, "seeds = [0, 1]")
    runs = [tmp_path / "out" / "breakout" / "guided" / f"breakout@1-seed-{seed}" for seed in (0, 1)]
    process = start("sweep", file, "--ray-address", address, env=environment)

    def workers(node):
        # `process_iter` passes over the idle workers that end while it looks.
        family = node.children(recursive=True)
        named = (each for each in psutil.process_iter(["cmdline"]) if "run_trial" in str(each.info["cmdline"]))
        return [each for each in named if each in family]

    wait_until(lambda: all(map(workers, nodes)), process)
    wait_for_step(runs[0], 200, process)
    log = str(runs[0] / "metrics.jsonl")
    (victim,) = (each for node in nodes for each in workers(node) if log in [file.path for file in each.open_files()])
    victim.send_signal(signal.SIGKILL)
    assert "[2/2]" in finish(process)
    assert any("resumed_from" in line for line in metrics(runs[0]))
    assert [metrics(run)[-1]["step"] for run in runs] == [1000, 1000]

    file.write_text(file.read_text().replace(str(demos), str(tmp_path / "unshared")).replace("[0, 1]", "[2]"))
    assert "does not see" in finish(start("sweep", file, "--ray-address", address, env=environment), succeeds=False)
