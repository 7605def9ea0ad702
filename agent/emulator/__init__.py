"""The Atari emulator as agents see it."""
