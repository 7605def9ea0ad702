"""What `auxreward list` prints."""

import sys

from auxreward.catalog import Catalog


def print_catalog(catalog: Catalog) -> None:
    """Plain columns, which are never wrapped or cut, so that they can be searched and copied."""
    rows = [("VERSION", "ALIASES", "KIND", "GAME", "PUSHED", "DIGEST")]
    for info in catalog.models:
        for version in info.versions:
            manifest = version.manifest
            aliases = ",".join(alias for alias, number in info.aliases.items() if number == version.version)
            kind = manifest.kind + (" int8" if "int8" in manifest.metrics else "")
            game = manifest.game if manifest.game.isprintable() else repr(manifest.game)
            pushed = f"{version.pushed_at.astimezone():%Y-%m-%d %H:%M}"
            rows.append((version.ref, aliases or "-", kind, game, pushed, version.digest[:12]))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    print(table if catalog.models else "No models yet. Add one with: auxreward push FILE --name NAME")
    for reason in catalog.damaged.values():
        print(f"warning: {reason}", file=sys.stderr)
