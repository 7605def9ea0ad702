import itertools

import httpx
import pytest

from auxreward import RewardClient
from auxreward.launch import local_server

from .models import model_file, stock


@pytest.fixture(autouse=True)
def private_home(tmp_path, monkeypatch):
    """Keeps each test away from the user's own token and store."""
    for variable in ("HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    for variable in ("AUXREWARD_TOKEN", "AUXREWARD_URL"):
        monkeypatch.delenv(variable, raising=False)


@pytest.fixture(scope="session")
def store_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")
    stock(folder, breakout=[model_file(1), model_file(2)], agent=[model_file(3, "q")])
    return folder


@pytest.fixture(scope="session")
def server(store_folder):
    """Holds `breakout` (versions 1 and 2) and the one Q-network, `agent`. Tests leave those as they are."""
    with local_server(store_folder, "--allowed-host", "lab-box") as server:
        yield server


@pytest.fixture
def client(server):
    with RewardClient(server.url, token=server.token) as client:
        yield client


@pytest.fixture(scope="session")
def http(server):
    with httpx.Client(base_url=server.url, timeout=60, trust_env=False) as http:
        yield http


_names = (f"scratch{number}" for number in itertools.count())


@pytest.fixture
def name():
    return next(_names)


@pytest.fixture
def three_versions(store_folder, name):
    """A name on the shared server that the test may change."""
    stock(store_folder, **{name: [model_file(seed) for seed in (1, 2, 3)]})
    return name
