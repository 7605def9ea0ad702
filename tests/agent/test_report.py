import hashlib
import json

import pytest

from agent.evaluation.summary import Evaluation, store_evaluation
from agent.reports.charts import curve
from agent.reports.groups import find_runs, group_runs
from agent.reports.page import score_rows, write_report
from agent.runs.record import RunRecord
from auxreward.errors import AuxRewardError


def digest(text):
    return hashlib.sha256(text.encode()).hexdigest()


def write_run(folder, seed, *, command="interact", version=1, init=None, scores=(), final=None, **settings):
    """A run whose network is its folder's name."""
    folder.mkdir()
    reward = {"name": "r", "version": version, "digest": digest(str(version))} if command == "interact" else None
    inputs = {"game": "pong", "actions": ["NOOP"], "reward": reward, "init_digest": init and digest(init)}
    settings = {"method": "guided", "seed": seed, "steps": 20, "log_every": 10, "eval_every": 0} | settings
    (folder / "config.json").write_text(
        RunRecord(command=command, settings=settings, inputs=inputs, packages={}).model_dump_json()
    )
    lines = [{"step": 10 * n, "updates": n, "seconds": n, "episode_scores": each} for n, each in enumerate(scores, 1)]
    (folder / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    (folder / "q.onnx").write_text(folder.name)
    if final:
        way = {"model": "q", "game": "pong", "protocol": "noop", "seed": 0, "max_frames": 9, "episodes": len(final)}
        summary = {"mean": sum(final) / len(final), "interval": (0, 0), "median": 0, "best": 0, "stalled": 0}
        store_evaluation(folder, Evaluation(digest=digest(folder.name), scores=final, **way, **summary))


def test_only_runs_that_differ_in_seed_alone_are_pooled(tmp_path):
    for name, seed, updates in [("one-0", 0, 5), ("one-1", 1, 5), ("one-long", 2, 50)]:
        write_run(tmp_path / name, seed, command="pretrain", updates=updates)
    write_run(tmp_path / "a", 0, init="one-0")
    write_run(tmp_path / "b", 1, init="one-1", reward_url="http://127.0.0.1:1")
    write_run(tmp_path / "other-start", 2, init="one-long")
    write_run(tmp_path / "other-reward", 3, init="one-0", version=2)
    write_run(tmp_path / "other-setting", 4, init="one-0", n_step=3)
    write_run(tmp_path / "same-seed", 0, init="one-0")
    groups = [group for group in group_runs(find_runs([tmp_path, tmp_path / "a"])) if group.command == "interact"]
    members = [[run.folder.name for run in group.runs] for group in groups]
    assert members == [["a", "b"], ["other-reward"], ["other-setting"], ["other-start"], ["same-seed"]]
    assert len({group.label for group in groups}) == 5


def test_curves_and_scores_are_means_over_seeds(tmp_path):
    write_run(tmp_path / "a", 0, scores=[[1, 3], [5]], final=[0, 10])
    write_run(tmp_path / "b", 1, scores=[[8]], final=[20, 50])
    (group,) = group_runs(find_runs([tmp_path]))
    assert curve(group, "episode_scores") == {10: [2, 8]}
    (row,) = score_rows(group)
    assert (row["seeds"], row["mean"], row["interval"], row["median"], row["best"]) == (2, 20, (5, 35), 15, 50)
    (tmp_path / "b" / "q.onnx").write_text("trained for longer")
    assert [row["mean"] for row in score_rows(group)] == [5]


def test_the_page_stands_alone_and_keeps_names_as_text(tmp_path):
    write_run(tmp_path / "<script>$x^$", 0, scores=[[1], [2]], final=[1, 2])
    write_report([tmp_path], tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "&lt;script&gt;" in page
    assert "<script" not in page
    assert page.count("src=") == page.count('src="data:image/svg+xml') == 1
    with pytest.raises(AuxRewardError, match="there is no run in"):
        write_report([tmp_path / "missing"], tmp_path / "report.html")
