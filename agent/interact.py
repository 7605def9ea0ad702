"""Phase two: play, and learn with the served reward."""

from agent.runs.flags import parse_settings
from agent.runs.settings import InteractSettings
from auxreward.terminal import clear_errors


def main() -> None:
    with clear_errors():
        settings = parse_settings(InteractSettings)
        from agent.runs.phase_two import interact

        interact(settings)


if __name__ == "__main__":
    main()
