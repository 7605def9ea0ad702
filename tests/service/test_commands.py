import json
import subprocess
import sys

import numpy as np
import onnx
import pytest

from auxreward import cli
from auxreward.modelfile import parse_model

from .models import ACTIONS, model_file, network, stacks, stock, values_of


@pytest.fixture
def auxreward(server, monkeypatch, capsys, tmp_path):
    monkeypatch.setenv("AUXREWARD_URL", server.url)
    monkeypatch.setenv("AUXREWARD_TOKEN", server.token)
    monkeypatch.chdir(tmp_path)

    def run(line):
        monkeypatch.setattr(sys, "argv", ["auxreward", *line.split()])
        cli.main()
        return capsys.readouterr().out

    return run


def test_a_day_of_swaps(auxreward, tmp_path, server, three_versions):
    name = three_versions
    (tmp_path / "new.onnx").write_bytes(model_file(4))
    assert auxreward(f"push new.onnx --name {name} --promote") == f"{name}@4 is live\n"
    assert auxreward(f"promote {name}@2 --alias candidate") == f"{name}@2 is candidate\n"
    assert auxreward(f"rollback {name}") == f"{name}@1 is live\n"
    assert "trash" in auxreward(f"delete {name}@3")
    rows = [line.split()[:2] for line in auxreward("list").splitlines() if line.startswith(f"{name}@")]
    assert rows == [[f"{name}@1", "live"], [f"{name}@2", "candidate"], [f"{name}@4", "-"]]
    assert name in [model["name"] for model in json.loads(auxreward("list --json"))["models"]]
    auxreward(f"download {name}@4 --out copy.onnx")
    assert (tmp_path / "copy.onnx").read_bytes() == model_file(4)
    assert auxreward("token") == f"{server.token}\n"


def test_a_foreign_file_is_described_by_flags(auxreward, tmp_path, client, name):
    model = network()
    model.ClearField("metadata_props")
    (tmp_path / "foreign.onnx").write_bytes(model.SerializeToString())
    line = f"push foreign.onnx --name {name} --kind reward --game ALE/Breakout-v5 --actions noop,fire,RIGHT,LEFT"
    assert auxreward(line) == auxreward(line) == f"{name}@1 is live\n"
    manifest = client.resolve(name).manifest
    assert (manifest.game, manifest.actions) == ("breakout", ACTIONS)


def test_score_labels_a_file_past_the_request_limit(auxreward, tmp_path):
    np.save(tmp_path / "x.npy", frames := stacks(1100))
    assert "breakout@2" in auxreward("score x.npy --model breakout@2 --out y.npy")
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), values_of(model_file(2), frames), atol=1e-6, strict=True)


def test_diff_finds_where_two_versions_disagree(auxreward, tmp_path):
    np.save(tmp_path / "x.npy", frames := stacks(20))
    gaps = np.abs(values_of(model_file(1), frames) - values_of(model_file(2), frames))
    report = json.loads(auxreward("diff breakout@1 breakout@2 --frames x.npy --json"))
    assert (report["max_absolute"], report["mean_absolute"]) == pytest.approx((gaps.max(), gaps.mean()))
    assert report["worst_stacks"][0] == gaps.max(axis=1).argmax()
    assert "100.00%" in auxreward("diff breakout breakout@1 --frames x.npy")


def test_quantize_adds_a_close_version_that_is_not_live(auxreward, tmp_path, store_folder, client, name):
    stock(store_folder, **{name: [data := model_file(1, full_size=True)]})
    np.save(tmp_path / "x.npy", stacks(64))
    assert f"{name}@2 against {name}@1" in auxreward(f"quantize {name} --frames x.npy")
    assert client.resolve(name).version == 1
    int8, frames = client.resolve(f"{name}@2"), stacks(20, seed=1)
    frames[0] = 255
    error = np.abs(client.rewards(frames, int8).values - values_of(data, frames))
    assert 0 < error.mean() < 2 * int8.manifest.metrics["int8"]["mean_absolute"] < 0.02
    assert error.max() < 0.1
    assert int8.size < len(data) / 3
    weights = [onnx.numpy_helper.to_array(tensor) for tensor in parse_model(client.download(int8)).graph.initializer]
    largest = max(np.abs(array.astype(int)).max() for array in weights if array.dtype == np.int8)
    assert 2 * 255 * largest < 2**15  # Without VNNI, two products are summed in 16 bits.
    with pytest.raises(SystemExit, match="quantised already"):
        auxreward(f"quantize {int8.ref} --frames x.npy")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("push absent.onnx --name x", "absent.onnx"),
        ("push good.npy --name x --kind q", "all of --kind"),
        ("promote breakout", "which version"),
        ("delete breakout", "by its number"),
        ("list --url ftp://x", "not a URL"),
        ("score last.npy --model breakout --out y.npy", "channels are last"),
        ("score scaled.npy --model breakout --out y.npy", "scaled 0 to 1"),
        ("score cut.npy --model breakout --out y.npy", "not a whole .npy"),
        ("score empty.npy --model breakout --out y.npy", "not a whole .npy"),
        ("score good.npy --model breakout --out good.npy", "holds the frames"),
        ("score good.npy --model breakout --out absent/y.npy", "cannot write"),
        ("diff breakout agent --frames good.npy", "differ in kind"),
        ("quantize breakout --frames good.npy", "16 stacks or more"),
        ("serve --threads 0", "--threads"),
        ("serve --preload absent", "not a folder"),
    ],
)
def test_a_mistake_is_one_line_and_writes_nothing(auxreward, tmp_path, line, words):
    for name, array in {"good": stacks(2), "last": np.moveaxis(stacks(2), 1, -1), "scaled": stacks(2) / 255}.items():
        np.save(tmp_path / name, array)
    (tmp_path / "cut.npy").write_bytes((tmp_path / "good.npy").read_bytes()[:-1])
    (tmp_path / "empty.npy").touch()
    before = {file: file.read_bytes() for file in tmp_path.glob("*.*")}
    with pytest.raises(SystemExit, match=rf"^error: [^\n]*{words}[^\n]*$"):
        auxreward(line)
    assert {file: file.read_bytes() for file in tmp_path.glob("*.*")} == before


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "auxreward", "serve", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--preload" in result.stdout
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert not {"numpy", "httpx", "pydantic", "fastapi", "onnxruntime"} & imported
