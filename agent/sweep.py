"""Run games x methods x seeds x reward versions, locally or on Ray."""

from agent.runs.flags import parse_flags
from agent.sweeps.spec import SweepFlags
from auxreward.terminal import clear_errors


def main() -> None:
    with clear_errors():
        flags = parse_flags(SweepFlags, program="python -m agent.sweep")
        from agent.sweeps.launcher import run_sweep

        run_sweep(flags)


if __name__ == "__main__":
    main()
