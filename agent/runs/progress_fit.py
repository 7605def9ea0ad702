"""The reward model's second output: where a picture lies along the best demonstration's route."""

from functools import partial

import numpy as np

from agent.learning.backend import Backend
from agent.learning.classifier import Classifier, learning_rates
from agent.learning.network import Network
from agent.learning.waypoints import NEIGHBOURHOOD, class_centres, draw_examples
from agent.routes.gauges import Score, visible_pixels
from agent.routes.route import Route
from agent.routes.wandering import wander
from agent.runs.progress_card import ProgressCard
from agent.runs.settings import FitRewardSettings
from auxreward.terminal import progress_bar

_FRAMES_PER_WAYPOINT = 50
_FRAMES_PER_UPDATE = 4
_UPDATES_PER_PIECE = 25


class ProgressFit:
    def __init__(self, route: Route, settings: FitRewardSettings) -> None:
        self.route = route
        count = min(_FRAMES_PER_WAYPOINT * route.length, _FRAMES_PER_UPDATE * settings.updates)
        self._wanderings = wander(route, count, settings.seed)
        self._centres = class_centres(route.length)
        held_out = self._wanderings.held_out
        self._test = np.flatnonzero(held_out)
        self._backend = Backend("compact", settings.device, settings.precision, settings.threads)
        score, fitted = Score(route.journey), np.flatnonzero(~held_out)
        examples = partial(draw_examples, self._wanderings, score, fitted, self._centres, settings.batch_size)
        self.classifier = Classifier(len(self._centres), examples, self._backend, settings.seed)
        self.classifier.network.see_only(visible_pixels(route.journey))

    def score(self) -> ProgressCard:
        classes = self.classifier.best_classes(self._wanderings.stacks, self._test)
        errors = np.abs(self._centres[classes] - self._wanderings.waypoints[self._test])
        return ProgressCard(
            journey_steps=self.route.journey.steps,
            waypoints=self.route.length,
            emulator_steps=self.route.emulator_steps + self._wanderings.emulator_steps,
            test_steps=len(self._test),
            accuracy=np.mean(errors <= NEIGHBOURHOOD),
        )


def progress_network(route: Route, settings: FitRewardSettings) -> Network:
    """What `fit_reward` would learn, on its own and without checkpoints."""
    with progress_bar() as bar:
        task = bar.add_task("progress", total=settings.updates, status="--trunk REWARD would spare this")
        classifier = ProgressFit(route, settings).classifier
        for first in range(0, settings.updates, _UPDATES_PER_PIECE):
            updates = range(first, min(first + _UPDATES_PER_PIECE, settings.updates))
            classifier.update(learning_rates(settings.learning_rate, updates, settings.updates))
            bar.advance(task, len(updates))
    return classifier.network
