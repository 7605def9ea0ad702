"""The routes under `/models`."""

import asyncio
from typing import Annotated, Any, Final

from fastapi import APIRouter, Path, Request, Response
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from auxreward import wire
from auxreward.catalog import LIVE, Catalog, ModelInfo, ModelVersion, checked_name
from auxreward.errors import RefusedError
from auxreward.server.body import Body
from auxreward.server.predictions import version_headers
from auxreward.server.service import Service, writing_to_store

Name = Annotated[str, Path(examples=["breakout"])]
Number = Annotated[int, Path(examples=[1])]
Alias = Annotated[str, Path(examples=[LIVE])]

_FILE: Final = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
_NEEDS_TOKEN: Final[dict[str, Any]] = {"security": [{"token": []}]}


class Swap(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    version: int = Field(ge=1, examples=[2])


def model_routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/models", tags=["models"])

    def body_of(request: Request, limit: int) -> Body:
        return Body(dict(request.headers.raw), request.receive, service.buffered_bytes, limit)

    def naming(version: ModelVersion, response: Response) -> ModelVersion:
        response.raw_headers.extend(version_headers(version))
        return version

    @router.get("")
    async def list_models() -> Catalog:
        return service.store.catalog()

    @router.get("/{name}")
    async def describe_model(name: Name) -> ModelInfo:
        return service.store.info(name)

    @router.post(
        "/{name}/versions",
        status_code=201,
        responses={200: {"model": ModelVersion, "description": "These bytes were a version already"}},
        openapi_extra=_NEEDS_TOKEN | {"requestBody": {"required": True, "content": _FILE}},
    )
    async def push_version(name: Name, request: Request, response: Response) -> ModelVersion:
        """The body is the ONNX file. A name's first version becomes `live`."""
        checked_name(name)
        if request.headers.get("content-type", "").lower().startswith("multipart/"):
            raise RefusedError("send the ONNX file as the whole body, as in curl --data-binary @FILE", 415)
        body = body_of(request, wire.MAX_UPLOAD_BYTES)
        with service.store.draft() as draft:
            with writing_to_store(), draft.open("wb") as file:
                while not body.complete:
                    await asyncio.to_thread(file.write, await body.next_chunk())
            version, added = await service.push(name, draft)
        response.status_code = 201 if added else 200
        return naming(version, response)

    @router.get("/{name}/versions/{number}", response_class=Response, responses={200: {"content": _FILE}})
    async def download_version(name: Name, number: Number) -> Response:
        version = service.store.info(name).select(number)
        response = Response(
            await asyncio.to_thread(service.store.read, version),
            media_type="application/octet-stream",
            headers={"content-disposition": f'attachment; filename="{name}-{number}.onnx"'},
        )
        naming(version, response)
        return response

    @router.delete("/{name}/versions/{number}", openapi_extra=_NEEDS_TOKEN)
    async def delete_version(name: Name, number: Number, response: Response) -> ModelVersion:
        """Move a version that no alias names to the store's trash."""
        return naming(await service.delete(name, number), response)

    swap_body = {"required": True, "content": {wire.JSON: {"schema": Swap.model_json_schema()}}}

    @router.put("/{name}/aliases/{alias}", openapi_extra=_NEEDS_TOKEN | {"requestBody": swap_body})
    async def move_alias(name: Name, alias: Alias, request: Request, response: Response) -> ModelVersion:
        """Hot-swap. Once this answers, no new request for the alias gets the old version."""
        with body_of(request, limit=4096) as body:  # FastAPI would buffer a body of any size.
            try:
                swap = Swap.model_validate_json(await body.whole())
            except ValidationError:
                raise RefusedError('the body must be a version\'s number in JSON, as in {"version": 3}') from None
        return naming(await service.swap(name, alias, swap.version), response)

    @router.post("/{name}/aliases/{alias}/rollback", openapi_extra=_NEEDS_TOKEN)
    async def roll_back(name: Name, alias: Alias, response: Response) -> ModelVersion:
        """Undo the alias's last swap. Each further call undoes one more."""
        return naming(await service.swap(name, alias, None), response)

    return router
