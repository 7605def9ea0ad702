"""Who may call. Every request passes here first, so a new route is guarded without doing anything."""

import hmac
import ipaddress
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Final

from auxreward.errors import RefusedError

_PREDICTION: Final = re.compile(r"/reward|/q|/v2/models/[^/]+(/versions/[^/]+)?/infer")
_ALWAYS_OPEN: Final = re.compile(
    r"/|/healthz|/readyz|/v2/health/(live|ready)|/docs|/openapi\.json|/(docs/static|console)/[^/]+"
)


class Guard:
    def __init__(self, token: str, allowed_hosts: Iterable[str], *, private: bool) -> None:
        self._token = token.encode()
        self._names = frozenset(["localhost", *map(_host_name, allowed_hosts)])
        self._private = private

    def check(self, method: str, path: str, headers: Mapping[bytes, bytes]) -> None:
        host = headers.get(b"host", b"localhost")
        _check_host(host, self._names)
        if _is_from_another_site(method, host, headers):
            raise RefusedError("a web page from another origin may not use this server. Call it from a program", 403)
        if method in ("GET", "HEAD"):
            needs_token = self._private and not _ALWAYS_OPEN.fullmatch(path)
        else:
            needs_token = self._private or not _PREDICTION.fullmatch(path)
        if needs_token:
            self._check_token(headers.get(b"authorization", b""))

    def _check_token(self, authorization: bytes) -> None:
        scheme, _, token = authorization.partition(b" ")
        if not (scheme.lower() == b"bearer" and hmac.compare_digest(token.strip(), self._token)):
            raise RefusedError(
                f"{'the token is wrong' if authorization else 'this needs the token'}. `auxreward token` prints it "
                "where the server runs. Set AUXREWARD_TOKEN, or send `Authorization: Bearer TOKEN`",
                401,
            )


@lru_cache(maxsize=256)
def _check_host(host: bytes, names: frozenset[str]) -> None:
    """A page can point a name of its own at this machine (DNS rebinding), but it cannot forge an address."""
    name = _host_name(host.decode("latin-1"))
    if name not in names:
        try:
            ipaddress.ip_address(name)
        except ValueError:
            raise RefusedError(
                f"the host name {name[:80]!r} is not allowed. Use the server's address, or start it with "
                f"--allowed-host {name[:80]}",
                403,
            ) from None


def _host_name(host: str) -> str:
    return re.sub(r":\d*$", "", host).strip("[]").removesuffix(".").lower()


def _is_from_another_site(method: str, host: bytes, headers: Mapping[bytes, bytes]) -> bool:
    if (origin := headers.get(b"origin")) is not None:
        return origin.lower().partition(b"://")[2] != host.lower()
    # Images, scripts and frames carry no Origin. Following a link here is harmless.
    followed_link = method == "GET" and headers.get(b"sec-fetch-dest") == b"document"
    return headers.get(b"sec-fetch-site") in (b"cross-site", b"same-site") and not followed_link
