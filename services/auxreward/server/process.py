"""Starts and stops the server."""

import asyncio
import gc
import logging
import os
import signal
import socket
import sys
import threading
from typing import Final

import platformdirs
import uvicorn
from uvicorn.server import ServerState

from auxreward import access
from auxreward.errors import AuxRewardError
from auxreward.launch import READY_PREFIX
from auxreward.server.app import build_app
from auxreward.server.gateway import Gateway
from auxreward.server.guard import Guard
from auxreward.server.options import ServerOptions
from auxreward.server.service import Service
from auxreward.server.store import Store

_KEEP_ALIVE_SECONDS: Final = 120
"""Longer than httpx's 5 and nginx's 60, so that the server never closes a connection that a client is about to use."""
_GRACE_SECONDS: Final = 30

logger = logging.getLogger(__name__)


class _Server(uvicorn.Server):
    def __init__(self, store: Store, options: ServerOptions) -> None:
        state = ServerState()
        service = Service(store, options, requests=state.tasks)
        guard = Guard(access.server_token(), options.allowed_host, private=options.private)
        config = uvicorn.Config(
            Gateway(service, guard, build_app(service)),
            interface="asgi3",
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            date_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=_GRACE_SECONDS,
        )
        super().__init__(config)
        self.server_state = state
        self._service = service

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await self._service.start()
        self._unloader = asyncio.create_task(self._service.unload_idle_forever())
        gc.freeze()  # A full collection would otherwise walk every imported module, in the middle of a request.
        await super().startup(sockets)
        logger.info(
            "store %s, device %s. `auxreward token` prints the token", self._service.store.folder, self._service.device
        )
        for listener in sockets or ():
            host, port = listener.getsockname()[:2]
            print(f"{READY_PREFIX}http://{f'[{host}]' if ':' in host else host}:{port}", flush=True)

    def exit_when_stdin_closes(self) -> None:
        while os.read(sys.stdin.fileno(), 4096):
            pass
        self.stop()

    def stop(self, *_: object) -> None:
        self.should_exit = True


def serve(options: ServerOptions) -> None:
    options.check()
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("auxreward").setLevel(logging.INFO)
    with _bind(options.host, options.port) as listener:
        store = Store(options.store or platformdirs.user_data_path("auxreward") / "store")
        server = _Server(store, options)
        if options.exit_with_stdin:
            threading.Thread(target=server.exit_when_stdin_closes, daemon=True).start()
        signal.signal(signal.SIGTERM, server.stop)  # uvicorn raises it again once drained, but that is a clean exit.
        server.run([listener])


def _bind(host: str, port: int) -> socket.socket:
    """Take the port before the slow part of starting, but refuse connections until the server is ready."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP)
    try:
        if sys.platform != "win32":  # There it would let two servers share the port.
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        raise AuxRewardError(
            f"cannot listen on {host}:{port}: {error.strerror}. Try another --port or --host"
        ) from None
    return listener
