"""What the two commands that learn from demonstrations alone start from."""

from typing import Any

from agent.demonstrations.dataset import Demonstrations, load_demonstrations
from agent.learning.sources import load_model, one_game
from agent.runs.settings import OfflineSettings


def offline_demonstrations(settings: OfflineSettings) -> Demonstrations:
    assert settings.demos is not None
    if settings.like is None:
        return load_demonstrations(settings.demos)
    like = load_model(settings.like, settings.url)
    demos = load_demonstrations(settings.demos, like.manifest.actions)
    one_game({str(settings.demos): demos.game, like.name: like.manifest.game})
    return demos


def demonstration_inputs(demos: Demonstrations) -> dict[str, Any]:
    return {"game": demos.game, "actions": list(demos.actions), "demos_digest": demos.digest}
