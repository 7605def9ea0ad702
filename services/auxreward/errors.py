"""The errors that users are meant to read."""


class AuxRewardError(Exception):
    """A problem that the user can mend. The message is one line: what is wrong, then what to do."""


class RefusedError(AuxRewardError):
    """The service refuses a request. `status` is the HTTP status that says so."""

    def __init__(self, message: str, status: int = 422) -> None:
        super().__init__(message)
        self.status = status


class ServiceUnavailableError(AuxRewardError):
    """The service stayed out of reach, or busy, for as long as the client was told to retry."""


def first_line(error: BaseException) -> str:
    """Shorten a library's error to something that fits inside one of ours."""
    return (str(error).strip().partition("\n")[0] or type(error).__name__)[:300]
