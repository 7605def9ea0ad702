import pytest
import torch

from agent.demonstrations.scripted import generate_demonstrations
from auxreward.launch import local_server
from tests.agent.support import write_model


@pytest.fixture(autouse=True)
def restore_denormals():
    """A backend turns them off for its thread, and Hypothesis needs them."""
    yield
    torch.set_flush_denormal(False)


@pytest.fixture(scope="session")
def demos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demos")
    generate_demonstrations("breakout", folder, 600)
    return folder


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    write_model(folder / "breakout.onnx", "reward")
    write_model(folder / "breakout-q.onnx", "q", architecture="points")
    return folder


@pytest.fixture(scope="session")
def service(tmp_path_factory, models):
    """Shared, so tests must leave its models as they are."""
    with local_server(tmp_path_factory.mktemp("store"), "--preload", str(models), "--threads", "1") as server:
        yield server
