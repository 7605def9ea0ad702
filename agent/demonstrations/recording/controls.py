"""Keyboard and gamepad events as the joystick of an Atari, and as commands to the recorder."""

from typing import Literal, TypeAlias

import pygame

from agent.demonstrations.actions import action_of_stick

Control: TypeAlias = Literal["left", "right", "up", "down", "fire", "rewind", "pause", "slow", "next", "quit"]

STICK: frozenset[Control] = frozenset({"left", "right", "up", "down", "fire"})
HELP = (
    ("Move", "arrows, WASD", "stick, d-pad"),
    ("Fire", "Space", "face buttons"),
    ("Rewind", "hold Backspace", "left shoulder"),
    ("Slow motion", "M", "right shoulder"),
    ("Pause", "P", "Start"),
    ("Next game", "Enter", "Back"),
    ("Save and quit", "Esc", ""),
)

_KEYS: dict[int, Control] = {
    **dict.fromkeys([pygame.K_LEFT, pygame.K_a], "left"),
    **dict.fromkeys([pygame.K_RIGHT, pygame.K_d], "right"),
    **dict.fromkeys([pygame.K_UP, pygame.K_w], "up"),
    **dict.fromkeys([pygame.K_DOWN, pygame.K_s], "down"),
    pygame.K_SPACE: "fire",
    pygame.K_BACKSPACE: "rewind",
    pygame.K_m: "slow",
    pygame.K_p: "pause",
    pygame.K_RETURN: "next",
    pygame.K_ESCAPE: "quit",
}
_BUTTONS: dict[int, Control] = {**dict.fromkeys(range(4), "fire"), 4: "rewind", 5: "slow", 6: "next", 7: "pause"}
_AXES: tuple[tuple[Control, Control], ...] = (("left", "right"), ("up", "down"))
_STICK_THRESHOLD = 0.5


class Controls:
    def __init__(self) -> None:
        self._held: dict[tuple[object, ...], Control] = {}
        self._tapped: set[Control] = set()
        # A pad sends events only while its object lives.
        self._pads: dict[int, pygame.joystick.JoystickType] = {}

    def is_held(self, control: Control) -> bool:
        return control in self._held.values()

    def take_action(self) -> int:
        """The action for the next step. A tap that ended since the last one still counts."""
        on = self._tapped | set(self._held.values())
        self._tapped.clear()
        return action_of_stick(("right" in on) - ("left" in on), ("up" in on) - ("down" in on), "fire" in on)

    def handle(self, event: pygame.event.Event) -> list[Control]:
        """The controls that this event presses."""
        match event.type:
            case pygame.QUIT:
                return ["quit"]
            case pygame.KEYDOWN | pygame.KEYUP:
                return self._set(("key", event.key), _KEYS.get(event.key) if event.type == pygame.KEYDOWN else None)
            case pygame.JOYBUTTONDOWN | pygame.JOYBUTTONUP:
                control = _BUTTONS.get(event.button) if event.type == pygame.JOYBUTTONDOWN else None
                return self._set((event.instance_id, "button", event.button), control)
            case pygame.JOYAXISMOTION if event.axis < len(_AXES):
                return self._tilt(event.instance_id, "stick", event.axis, event.value)
            case pygame.JOYHATMOTION:
                right, up = event.value
                return self._tilt(event.instance_id, "hat", 0, right) + self._tilt(event.instance_id, "hat", 1, -up)
            case pygame.JOYDEVICEADDED:
                pad = pygame.joystick.Joystick(event.device_index)
                self._pads[pad.get_instance_id()] = pad
            case pygame.JOYDEVICEREMOVED:
                self._pads.pop(event.instance_id, None)
                self._held = {part: control for part, control in self._held.items() if part[0] != event.instance_id}
        return []

    def _tilt(self, pad: int, part: str, axis: int, value: float) -> list[Control]:
        return self._set((pad, part, axis), _AXES[axis][value > 0] if abs(value) > _STICK_THRESHOLD else None)

    def _set(self, part: tuple[object, ...], control: Control | None) -> list[Control]:
        before = self._held.pop(part, None)
        if control is None:
            return []
        self._held[part] = control
        if control == before:
            return []
        self._tapped.add(control)
        return [control]
