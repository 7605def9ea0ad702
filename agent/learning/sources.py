"""Models named by a run folder, a file or a served reference, and checks that they belong together."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from agent.emulator.atari import PREPROCESSING
from agent.emulator.games import action_ids, resolve_game
from auxreward import RewardClient
from auxreward.errors import AuxRewardError, ServiceUnavailableError
from auxreward.manifest import Kind, Manifest
from auxreward.modelfile import read_manifest


@dataclass(frozen=True)
class LoadedModel:
    name: str
    data: bytes
    manifest: Manifest

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.data).hexdigest()


def load_model(source: str, url: str | None, kind: Kind | None = None) -> LoadedModel:
    path = Path(source)
    if path.exists() or path.suffix == ".onnx" or path.name != source:
        return load_model_file(path, kind)
    with RewardClient(url) as client:
        try:
            version = client.resolve(source, kind)
        except ServiceUnavailableError as error:
            raise AuxRewardError(f"there is no run or file {source}, and it cannot be looked up: {error}") from None
        return LoadedModel(version.ref, client.download(version), playable(version.manifest, version.ref))


def load_model_file(path: Path, kind: Kind | None = None) -> LoadedModel:
    if path.is_dir():
        written = sorted((file for file in (path / "q.onnx", path / "reward.onnx") if file.exists()), key=str)
        if not written:
            raise AuxRewardError(f"{path} holds no exported model. If its run was stopped, finish it with --resume.")
        path = path / f"{kind}.onnx" if path / f"{kind}.onnx" in written else written[0]
    if not path.exists():
        raise AuxRewardError(f"there is no run or file {path}.")
    data = path.read_bytes()
    try:
        manifest = read_manifest(data)
    except AuxRewardError as error:
        raise AuxRewardError(f"{path}: {error}") from None
    if kind and manifest.kind != kind:
        raise AuxRewardError(f"{path} is a {manifest.kind} model, and a {kind} model is needed here.")
    return LoadedModel(str(path), data, playable(manifest, str(path)))


def playable(manifest: Manifest, name: str) -> Manifest:
    resolve_game(manifest.game)
    action_ids(manifest.actions)
    if manifest.preprocessing != PREPROCESSING:
        raise AuxRewardError(f"{name} wants frames made with {manifest.preprocessing}; ours have {PREPROCESSING}.")
    return manifest


def one_game(games: dict[str, str]) -> str:
    """The game that all the named sources agree on."""
    (first, game), *others = ((source, resolve_game(name)) for source, name in games.items())
    for source, other in others:
        if other != game:
            raise AuxRewardError(f"{first} is for {game}, but {source} is for {other}. Use one game throughout.")
    return game
