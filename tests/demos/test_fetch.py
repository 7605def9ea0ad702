import hashlib
import pickle
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from agent.demonstrations import fetch
from agent.demonstrations.store import Store

DEMO = pickle.dumps({"actions": [0] * 8, "rewards": [0] * 9})


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A folder that a local server publishes in place of GitHub."""
    (folder := tmp_path / "mirror").mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(fetch, "BASE_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield folder
        server.shutdown()


@pytest.fixture
def small_pong(monkeypatch):
    monkeypatch.setitem(
        fetch.DOWNLOADS, "pong", fetch.Download("Pong.demo", len(DEMO), hashlib.sha256(DEMO).hexdigest())
    )


def test_a_download_is_credited_imported_and_not_repeated(command, mirror, small_pong, tmp_path):
    (mirror / "Pong.demo").write_bytes(DEMO)
    assert "MIT licence, copyright (c) 2018 OpenAI" in command("fetch", "Pong", "--to", tmp_path).err
    assert (tmp_path / "Pong.demo").read_bytes() == DEMO
    (mirror / "Pong.demo").unlink()
    command("fetch", "Pong", "--to", tmp_path, "--out", tmp_path / "demos")
    assert Store(tmp_path / "demos").index().episodes[0].steps == 2


@pytest.mark.parametrize(("served", "message"), [(DEMO[:-1], "SHA-256"), (DEMO * 9, "SHA-256"), (None, "answered 404")])
def test_a_wrong_download_is_not_saved(command, mirror, small_pong, tmp_path, served, message):
    if served:
        (mirror / "Pong.demo").write_bytes(served)
    with pytest.raises(SystemExit, match=message):
        command("fetch", "pong", "--to", tmp_path)
    assert not (tmp_path / "Pong.demo").exists()


def test_another_file_of_that_name_is_not_overwritten(command, mirror, tmp_path):
    (tmp_path / "Pong.demo").write_bytes(b"mine")
    with pytest.raises(SystemExit, match="not the published file"):
        command("fetch", "pong", "--to", tmp_path)
    assert (tmp_path / "Pong.demo").read_bytes() == b"mine"


@pytest.mark.parametrize("game", fetch.DOWNLOADS)
def test_the_pinned_digests_are_those_of_the_real_files(command, mirror, shared_demos, tmp_path, game):
    name = fetch.DOWNLOADS[game].name
    (mirror / name).write_bytes(content := (shared_demos / "atari-reset" / name).read_bytes())
    command("fetch", game, "--to", tmp_path)
    assert (tmp_path / name).read_bytes() == content
