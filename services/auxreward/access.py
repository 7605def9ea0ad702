"""Where the service is, and the token that lets its user change it."""

import ipaddress
import os
import re
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

import platformdirs
from pydantic import SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict

from auxreward.errors import AuxRewardError


class Environment(BaseSettings):
    """`AUXREWARD_URL` and `AUXREWARD_TOKEN`."""

    model_config = SettingsConfigDict(env_prefix="AUXREWARD_", env_ignore_empty=True)

    url: str = "http://127.0.0.1:8000"
    token: SecretStr | None = None


def token_file() -> Path:
    return platformdirs.user_config_path("auxreward") / "token"


def checked_token(token: str) -> str:
    """An HTTP library would quote a token that cannot be a header in its own error."""
    if not re.fullmatch(r"[!-~]+", token.strip()):
        raise AuxRewardError("the token must be printable ASCII without spaces, and not empty")
    return token.strip()


def token_from_environment() -> str | None:
    token = Environment().token
    return checked_token(token.get_secret_value()) if token else None


def token_from_file() -> str | None:
    try:
        return checked_token(token_file().read_text())
    except FileNotFoundError:
        return None
    except AuxRewardError as error:
        raise AuxRewardError(f"{error}. Delete {token_file()}, and the server will make a new one") from None


def server_token() -> str:
    """The token that a server started here accepts. If none is set, one is made and kept for this user alone."""
    if token := token_from_environment() or token_from_file():
        return token
    file = token_file()
    file.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=file.parent) as draft:  # Made with mode 0600.
        draft.write(secrets.token_urlsafe(32))
        draft.flush()
        os.fsync(draft.fileno())
        with suppress(FileExistsError):  # Of two servers that start together, the first to link wins.
            file.hardlink_to(draft.name)
    return server_token()


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
