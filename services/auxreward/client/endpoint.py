"""One exchange with the service: its address, the token, and when to try again."""

import random
import ssl
import time
from collections.abc import Generator, Mapping
from typing import Any, Final, TypeAlias, TypeVar

import httpx

from auxreward import access
from auxreward.errors import AuxRewardError, RefusedError, ServiceUnavailableError, first_line

T = TypeVar("T")
Steps: TypeAlias = Generator[httpx.Request | float, httpx.Response | httpx.RequestError | None, T]
"""A call without its I/O. It yields a request to send or seconds to sleep, and is sent what came of that."""

DEFAULT_TIMEOUT: Final = 60.0
DEFAULT_RETRY_FOR: Final = 2.0

_NEVER_SENT: Final = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)
_TURNED_AWAY: Final = (429, 503)
_LOST_BY_PROXY: Final = (502, 504)


class Endpoint:
    def __init__(self, url: str | None, token: str | None, timeout: float, retry_for: float) -> None:
        self._base = _parse_url(url or access.Environment().url)
        self.url = str(self._base).rstrip("/")
        self._loopback = access.is_loopback(self._base.host)
        self._token = access.checked_token(token) if token else access.token_from_environment()
        self._reads_need_token = False
        self._extensions = {"timeout": httpx.Timeout(timeout, connect=min(timeout, 5)).as_dict()}
        self._retry_for = retry_for
        self._urls: dict[str, httpx.URL] = {}

    def pool_options(self) -> dict[str, Any]:
        return {
            # A proxy from the environment would take loopback requests, and their token, to another machine.
            "trust_env": not self._loopback,
            # Loading the certificates takes longer than hundreds of calls, and plain HTTP never reads them.
            "verify": self._base.scheme == "https" or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
        }

    def exchange(
        self,
        method: str,
        target: str,
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
        *,
        writes: bool = False,
        repeatable: bool = True,
    ) -> Steps[httpx.Response]:
        """Get a successful reply. A call that is not `repeatable` is sent again only if it cannot have been applied."""
        deadline = None
        pause = 0.05
        while True:
            with_token = writes or self._reads_need_token
            all_headers = {**(headers or {}), **(self._authorization() if with_token else {})}
            outcome = yield httpx.Request(
                method, self._url(target), content=body, headers=all_headers, extensions=self._extensions
            )
            assert outcome is not None
            if isinstance(outcome, httpx.Response):
                if outcome.is_success:
                    return outcome
                if outcome.status_code == 401 and not with_token:
                    self._reads_need_token = True
                    continue
            problem, unapplied = self._diagnose(outcome)
            if not (repeatable or unapplied):
                raise ServiceUnavailableError(f"{problem}. The change may have been made: check with auxreward list")
            deadline = deadline or time.monotonic() + self._retry_for
            if (left := deadline - time.monotonic()) <= 0:
                raise ServiceUnavailableError(problem)
            yield min(left, max(pause * random.uniform(0.5, 1), _retry_after(outcome)))
            pause = min(2 * pause, 2.0)

    def _diagnose(self, outcome: httpx.Response | httpx.RequestError) -> tuple[str, bool]:
        """Say what went wrong and whether the request surely had no effect, or raise if retrying cannot help."""
        if isinstance(outcome, _NEVER_SENT):
            return (
                f"cannot reach the reward service at {self.url} ({first_line(outcome)}). "
                "Start one with `auxreward serve`, or check the URL"
            ), True
        if isinstance(outcome, httpx.RequestError):
            return f"the reward service at {self.url} did not answer ({first_line(outcome)})", False
        try:
            message = str(outcome.json()["error"])
        except (ValueError, KeyError, TypeError):
            message = f"{self.url} answered {outcome.status_code} {outcome.reason_phrase}. Is that the reward service?"
        if outcome.status_code not in _TURNED_AWAY + _LOST_BY_PROXY:
            raise RefusedError(message, outcome.status_code)
        return f"the reward service at {self.url} is unavailable: {message}", outcome.status_code in _TURNED_AWAY

    def _authorization(self) -> dict[str, str]:
        token = self._token or (access.token_from_file() if self._loopback else None)
        return {"authorization": f"Bearer {token}"} if token else {}

    def _url(self, target: str) -> httpx.URL:
        # Parsing a URL is a tenth of a small call's cost.
        if (url := self._urls.get(target)) is None:
            url = self._urls[target] = httpx.URL(self.url + target)
        return url


def _parse_url(text: str) -> httpx.URL:
    try:
        url = httpx.URL(text if "://" in text else f"http://{text}")
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.userinfo or url.query:
        raise AuxRewardError("the service's URL takes no password or query. The token goes in AUXREWARD_TOKEN")
    if url.scheme not in ("http", "https") or not url.host or not 0 < (url.port or 80) < 65536:
        raise AuxRewardError(f"{text!r} is not a URL such as http://127.0.0.1:8000")
    return url


def _retry_after(outcome: httpx.Response | httpx.RequestError) -> float:
    seconds = outcome.headers.get("retry-after", "") if isinstance(outcome, httpx.Response) else ""
    return float(seconds) if seconds.isdecimal() else 0.0
