"""Run the whole job on Breakout, from scripted demonstrations to a video."""

from agent.runs.flags import parse_flags
from agent.runs.settings import QuickstartSettings
from auxreward.terminal import clear_errors


def main() -> None:
    with clear_errors():
        settings = parse_flags(QuickstartSettings, program="python -m agent.quickstart")
        from agent.runs.tour import run_quickstart

        run_quickstart(settings)


if __name__ == "__main__":
    main()
