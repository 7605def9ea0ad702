"""Compare runs on one HTML page."""

from pathlib import Path
from typing import Annotated

import tyro

from agent.learning.fields import Settings
from agent.runs.flags import parse_flags
from auxreward.terminal import clear_errors


class ReportFlags(Settings):
    """Write one self-contained page with the runs' tables, curves and scores."""

    runs: Annotated[list[Path], tyro.conf.Positional, tyro.conf.arg(metavar="RUN...")]
    """Run folders, or folders that hold them, such as a sweep's."""
    out: Path
    """The HTML file to write."""


def main() -> None:
    with clear_errors():
        flags = parse_flags(ReportFlags, program="python -m agent.report")
        from agent.reports.page import write_report

        write_report(flags.runs, flags.out)
        print(f"Wrote {flags.out}")


if __name__ == "__main__":
    main()
