"""The manifest inside an ONNX file. Needs onnx, never onnxruntime."""

import onnx
from google.protobuf.message import DecodeError
from pydantic import ValidationError

from auxreward.errors import AuxRewardError
from auxreward.manifest import METADATA_KEY, Kind, Manifest, game_id


def parse_model(data: bytes) -> onnx.ModelProto:
    """Parse the bytes alone. No file that they name is opened."""
    try:
        model = onnx.load_model_from_string(data)
    except DecodeError:
        model = onnx.ModelProto()
    if not model.graph.output:
        raise AuxRewardError("the file is not an ONNX model, or it is cut off")
    return model


def read_manifest(data: bytes) -> Manifest:
    return manifest_of(parse_model(data))


def has_manifest(model: onnx.ModelProto) -> bool:
    return any(entry.key == METADATA_KEY for entry in model.metadata_props)


def manifest_of(model: onnx.ModelProto) -> Manifest:
    if not has_manifest(model):
        raise AuxRewardError(
            "the ONNX file has no manifest. Describe it with: auxreward push FILE --kind K --game G --actions A,B,..."
        )
    try:
        return Manifest.model_validate_json(next(e.value for e in model.metadata_props if e.key == METADATA_KEY))
    except ValidationError as error:
        faults = {".".join(map(str, fault["loc"])) or "its text": fault["msg"] for fault in error.errors()}
        if "format_version" in faults:
            raise AuxRewardError("the model's manifest has a newer format than this auxreward reads. Upgrade") from None
        field, fault = next(iter(faults.items()))
        raise AuxRewardError(f"the model's manifest is not valid, at {field[:80]!r}: {fault}") from None


def embed_manifest(model: onnx.ModelProto, manifest: Manifest) -> None:
    """Put the manifest in the model's metadata, in place of any that it had."""
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    onnx.helper.set_model_props(model, metadata | {METADATA_KEY: manifest.model_dump_json()})


def describe_foreign_file(data: bytes, kind: Kind, game: str, actions: str) -> bytes:
    """Add a manifest to a file that another program exported. `actions` is as in `NOOP,FIRE`."""
    model = parse_model(data)
    names = tuple(actions.upper().replace(",", " ").split())
    if not (names and game.strip()):
        raise AuxRewardError("the game and the actions must not be empty")
    given = Manifest(kind=kind, game=game_id(game), actions=names)
    if not has_manifest(model):
        embed_manifest(model, given)
        return bytes(model.SerializeToString())
    own = manifest_of(model)
    if (own.kind, own.game, own.actions) != (given.kind, given.game, given.actions):
        raise AuxRewardError(
            f"the file's own manifest says {own.kind}, {own.game}, {','.join(own.actions)}. "
            "Leave out --kind, --game and --actions"
        )
    return data
