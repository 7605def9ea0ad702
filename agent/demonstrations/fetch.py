"""Download OpenAI's atari-reset demonstrations."""

import hashlib
from pathlib import Path
from typing import NamedTuple

import httpx

from agent.demonstrations.notices import tell
from agent.emulator.games import resolve_game
from auxreward.errors import AuxRewardError
from auxreward.files import write_atomically
from auxreward.terminal import progress_bar

COMMIT = "276ff5bcde9584edc76fab867cdfdc5628374a72"
BASE_URL = f"https://raw.githubusercontent.com/openai/atari-reset/{COMMIT}/demos"
CREDIT = (
    f"Tool-assisted human play from https://github.com/openai/atari-reset at {COMMIT[:12]}. "
    "MIT licence, copyright (c) 2018 OpenAI."
)


class Download(NamedTuple):
    name: str
    size: int
    sha256: str


DOWNLOADS = {
    "montezuma_revenge": Download(
        "MontezumaRevenge.demo", 2908211, "fb81a35c27321a42c1726a40a2f3a5ae1084ca88f2bc8c0a4d33d465c6b0fde3"
    ),
    "pitfall": Download("Pitfall.demo", 2295603, "2aa2bbff8af94c3a02dfccf6b4640a487d65af4784a02a41c2bb983cbe3d46c4"),
    "pong": Download("Pong.demo", 489638, "ff524e242e7d234a7ef395f35b7e4ba66a2fee8587f26bab48f137d791f8c7f8"),
    "private_eye": Download(
        "PrivateEye.demo", 477057, "bdfe8b30b1e1171a5399f532598410232c20edd54601909089bbee5082e4c8d4"
    ),
}


def fetch(game: str, folder: Path, base_url: str) -> Path:
    """The game's `.demo` file in `folder`, downloaded unless it is there already."""
    game = resolve_game(game)
    if game not in DOWNLOADS:
        raise AuxRewardError(
            f"atari-reset has {', '.join(DOWNLOADS)}, but not {game}. Play it with python -m agent.demos record."
        )
    download = DOWNLOADS[game]
    path = folder / download.name
    if not path.exists():
        content = _download(f"{base_url.rstrip('/')}/{download.name}", download)
        folder.mkdir(parents=True, exist_ok=True)
        write_atomically(path, content)
    elif hashlib.sha256(path.read_bytes()).hexdigest() != download.sha256:
        raise AuxRewardError(f"{path} exists and is not the published file. Move it, or choose another --to.")
    tell(CREDIT)
    return path


def _download(url: str, download: Download) -> bytes:
    content = bytearray()
    try:
        with httpx.stream("GET", url, follow_redirects=True, timeout=30) as reply, progress_bar() as bar:
            if not reply.is_success:
                raise AuxRewardError(f"{url} answered {reply.status_code}. Try again, or pass --base-url.")
            task = bar.add_task(download.name, total=download.size, status="bytes")
            for chunk in reply.iter_bytes():
                content += chunk
                bar.update(task, completed=len(content))
                if len(content) > download.size:
                    break
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise AuxRewardError(f"cannot download {url}: {error}. Check the network, or pass --base-url.") from None
    if hashlib.sha256(content).hexdigest() != download.sha256:
        raise AuxRewardError(f"{url} does not have the published SHA-256, so nothing was saved. Try again.")
    return bytes(content)
