"""The ASGI entry point: guard, dispatch and count every request."""

import logging
import time
from typing import Final

from starlette.applications import Starlette
from starlette.routing import Match
from starlette.types import Message, Receive, Scope, Send

from auxreward import wire
from auxreward.errors import AuxRewardError, RefusedError
from auxreward.server.guard import Guard
from auxreward.server.predictions import UNEXPECTED, Reply, predict, refusal
from auxreward.server.service import Service

_KIND_OF_ROUTE: Final = {route: kind for kind, route in wire.ROUTE_OF.items()}

logger = logging.getLogger(__name__)


class Gateway:
    def __init__(self, service: Service, guard: Guard, routes: Starlette) -> None:
        self._service = service
        self._guard = guard
        self._routes = routes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()
        method, path, headers = scope["method"], scope["path"], dict(scope["headers"])
        kind = _KIND_OF_ROUTE.get(path)
        try:
            self._guard.check(method, path, headers)
            if kind is None:
                await self._pass_to_routes(scope, receive, send, started)
                return
            if method == "POST":
                reply = await predict(self._service, kind, scope["query_string"], headers, receive)
            else:
                reply = refusal(RefusedError(f"{path} takes POST, with the frames as the body. See /docs", 405))
                reply.headers.append((b"allow", b"POST"))
        except AuxRewardError as error:
            reply = refusal(error)
            if reply.status == 401 and not (kind or self._has_route(scope)):  # The token would not mend a typing slip.
                reply = refusal(RefusedError(f"there is no route {path[:200]}. They are listed at /docs", 404))
        except Exception:
            if kind is None:
                raise  # The routes have answered 500 already, and uvicorn logs the cause.
            logger.exception("failed to answer %s", path)
            reply = refusal(UNEXPECTED)
        await _send(reply, send)
        self._record(path if kind else _route(scope), reply.status, started)

    async def _pass_to_routes(self, scope: Scope, receive: Receive, send: Send, started: float) -> None:
        async def send_and_record(message: Message) -> None:
            if message["type"] == "http.response.start":
                self._record(_route(scope), message["status"], started)
            await send(message)

        await self._routes(scope, receive, send_and_record)

    def _has_route(self, scope: Scope) -> bool:
        return any(route.matches(scope)[0] is not Match.NONE for route in self._routes.routes)

    def _record(self, route: str, status: int, started: float) -> None:
        self._service.metrics.record_request(route, status, time.perf_counter() - started)


def _route(scope: Scope) -> str:
    """The route's template. The path itself would let callers add series without end."""
    return getattr(scope.get("route"), "path", "other")


async def _send(reply: Reply, send: Send) -> None:
    reply.headers.append((b"content-length", b"%d" % len(reply.body)))
    await send({"type": "http.response.start", "status": reply.status, "headers": reply.headers})
    await send({"type": "http.response.body", "body": reply.body})
