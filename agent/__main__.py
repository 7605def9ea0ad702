"""List the commands."""

import pkgutil
import pydoc
from pathlib import Path


def main() -> None:
    folder = Path(__file__).parent
    print("usage: python -m agent.COMMAND [--help]\n")
    for module in pkgutil.iter_modules([str(folder)]):
        if not module.ispkg and not module.name.startswith("_"):
            print(f"  {module.name:<12}{pydoc.synopsis(str(folder / f'{module.name}.py'))}")


if __name__ == "__main__":
    main()
