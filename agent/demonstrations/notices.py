"""What the user should know about a job that went through."""

import sys


def tell(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
