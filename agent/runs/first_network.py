"""The network that phase one starts from: which layers suit the demonstrations, and what is fitted beforehand."""

from agent.demonstrations.dataset import Demonstrations
from agent.learning.export import from_onnx
from agent.learning.fovea import Fovea
from agent.learning.layouts import Architecture, choose_architecture
from agent.learning.network import Network, new_network
from agent.learning.pointer_fit import point_at_player
from agent.learning.sources import LoadedModel
from agent.learning.tracker import POINTS
from agent.learning.tracker_fit import fit_tracker
from agent.learning.transitions import Transitions
from agent.routes.gauges import visible_pixels
from agent.routes.journey import Journey
from agent.routes.route import Route
from agent.runs.progress_fit import progress_network
from agent.runs.settings import FitRewardSettings, PretrainSettings
from auxreward.errors import AuxRewardError

_PROGRESS_UPDATES_PER_UPDATE = 5
_LEAST_TRACKED_SHARE = 0.9
_LEAST_FOUND_SHARE = 0.8


def first_network(
    demos: Demonstrations,
    journey: Journey | None,
    route: Route | None,
    donor: LoadedModel | None,
    settings: PretrainSettings,
) -> Network:
    asked, trunk = settings.network, None
    # The layers behind progress can already tell the rooms, and what is carried, apart.
    knows_rooms = bool(donor and donor.manifest.route_length and asked != "dqn")
    if donor:
        trunk = from_onnx(donor.data, donor.manifest, donor.name, progress=knows_rooms)
    network = None
    if settings.tracker_updates and route and asked in (None, "fovea") and (knows_rooms or not trunk):
        network = _following_the_player(demos, route, settings)
    elif settings.tracker_updates and not trunk and (asked == "points" or not (asked or journey)):
        network = _tracking(demos, settings)
    elif asked == "fovea" and not (trunk and trunk.eye):
        raise AuxRewardError("--network fovea needs a journey, and as --trunk a reward with progress, or none.")
    network = network or _untrained(
        choose_architecture(asked, trunk.architecture if trunk else None, settings.trunk), demos, settings
    )

    fovea = network.eye if isinstance(network.eye, Fovea) and not (trunk and trunk.eye) else None
    seeing = fovea.trunk if fovea else network
    if route and not trunk and seeing.architecture == "compact":
        shared = settings.model_dump(include={"demos", "seed", "device", "threads"})
        updates = _PROGRESS_UPDATES_PER_UPDATE * settings.updates
        trunk = progress_network(route, FitRewardSettings(updates=updates, **shared))
    if trunk:
        seeing.copy_trunk(trunk)
    if journey:
        seeing.see_only(visible_pixels(journey))
        if fovea:
            fovea.adapt(Transitions.of_demonstrations(demos).stacks(journey.slots))
    return network


def _untrained(architecture: Architecture, demos: Demonstrations, settings: PretrainSettings) -> Network:
    return new_network(architecture, len(demos.actions), dueling=settings.dueling, seed=settings.seed)


def _tracking(demos: Demonstrations, settings: PretrainSettings) -> Network | None:
    tracker, share = fit_tracker(demos.frames, settings.tracker_updates, settings.seed)
    is_used = settings.network == "points" or share >= _LEAST_TRACKED_SHARE
    print(f"{POINTS} points follow {share:.0%} of what moves, so the network sees {'them' if is_used else 'pixels'}.")
    if not is_used:
        return None
    network = _untrained("points", demos, settings)
    network.tracker = tracker
    return network


def _following_the_player(demos: Demonstrations, route: Route, settings: PretrainSettings) -> Network | None:
    network = _untrained("fovea", demos, settings)
    assert isinstance(network.eye, Fovea)
    share = point_at_player(network.eye.pointer, route, settings.tracker_updates, settings.seed)
    is_used = settings.network == "fovea" or share >= _LEAST_FOUND_SHARE
    outcome = "looks around it" if is_used else "sees pixels"
    print(f"A point finds the player in {share:.0%} of pictures, so the network {outcome}.")
    return network if is_used else None
