"""Turn a per-frame log into one that an agent acting every fourth frame can follow, by search in the emulator."""
