"""The FastAPI application: every route but the two predictions."""

from importlib.metadata import version
from pathlib import Path
from typing import Final

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.exceptions import HTTPException

from auxreward.errors import AuxRewardError, RefusedError
from auxreward.server import openapi
from auxreward.server.models import model_routes
from auxreward.server.predictions import UNEXPECTED, refusal
from auxreward.server.service import Service
from auxreward.server.triton import triton_routes

_CONSOLE: Final = Path(__file__).with_name("console")
_OWN_FILES_ONLY: Final = "default-src 'self'; img-src data:; frame-ancestors 'none'"


def build_app(service: Service) -> FastAPI:
    app = FastAPIOffline(  # Serves the documentation page's scripts itself, where FastAPI would name a CDN.
        title="auxreward",
        summary="Rewards and Q-values for Atari frame stacks, from versioned models.",
        version=version("auxreward"),
        redoc_url=None,
        static_url="/docs/static",
        swagger_ui_parameters={"syntaxHighlight": False, "validatorUrl": None},  # Colouring 28,224 pixels is slow.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        responses={"4XX": {"model": openapi.Error, "description": "Refused"}},
    )
    for error in (AuxRewardError, HTTPException, RequestValidationError, Exception):
        app.add_exception_handler(error, _explain)
    app.include_router(model_routes(service))
    app.include_router(triton_routes(service))

    app.mount("/console", StaticFiles(directory=_CONSOLE))

    @app.get("/", include_in_schema=False)
    async def console() -> Response:
        return FileResponse(_CONSOLE / "index.html", headers={"content-security-policy": _OWN_FILES_ONLY})

    @app.get("/healthz", tags=["operation"])
    async def alive() -> dict[str, str]:
        return {"status": "alive"}

    @app.get("/readyz", tags=["operation"])
    async def ready() -> dict[str, str]:
        """The server listens only once it has preloaded and warmed. It is ready while it can read its store."""
        try:
            service.store.names()
        except OSError as error:
            raise RefusedError(f"the store cannot be read: {error.strerror}", 503) from None
        return {"status": "ready", "device": service.device}

    @app.get("/metrics", tags=["operation"], response_class=Response, responses={200: {"content": {"text/plain": {}}}})
    async def metrics() -> Response:
        return Response(service.render_metrics(), media_type=CONTENT_TYPE_LATEST)

    derive = app.openapi
    app.openapi = lambda: openapi.complete(derive())  # type: ignore[method-assign]
    return app


async def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        message = f"{error.detail}: {request.method} {request.url.path[:200]}. The routes are listed at /docs"
        return JSONResponse({"error": message}, error.status_code, error.headers)
    if isinstance(error, RequestValidationError):
        error = RefusedError("; ".join(f"{fault['loc'][-1]}: {fault['msg']}" for fault in error.errors()))
    reply = refusal(error if isinstance(error, AuxRewardError) else UNEXPECTED)
    return Response(reply.body, reply.status, {name.decode(): value.decode() for name, value in reply.headers})
