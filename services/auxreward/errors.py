"""The error that users are meant to read."""


class AuxRewardError(Exception):
    """A problem that the user can mend. The message is one line: what is wrong, then what to do."""
