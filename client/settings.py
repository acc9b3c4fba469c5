"""Settings, read from TILETUNE_* variables."""

import contextlib
import os
import secrets
import tempfile
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

import platformdirs
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="TILETUNE_", env_ignore_empty=True, frozen=True)

    home: Path = Field(default_factory=lambda: platformdirs.user_data_path("tiletune"))
    cache: Path = Field(default_factory=lambda fields: fields["home"] / "cache")
    # A Redis URL, or the folder of the filesystem broker.
    broker: str = Field(default_factory=lambda fields: str(fields["home"] / "broker"), repr=False)
    # A PostgreSQL URL, or the path of a SQLite file.
    database: str = Field(default_factory=lambda fields: str(fields["home"] / "tiletune.db"), repr=False)
    token: str | None = Field(default=None, repr=False)
    require_token: bool = False  # on loopback too, as behind a proxy
    max_queued: PositiveInt = 20_000
    log_format: Literal["text", "json"] = "text"
    lease_s: PositiveFloat = 15
    drain_s: NonNegativeFloat = 25
    trial_timeout_s: PositiveFloat = 30

    @field_validator("home", "cache")
    @classmethod
    def _absolute(cls, path: Path) -> Path:
        return path.expanduser().resolve()

    def environment(self) -> dict[str, str]:
        """For a worker that must see these settings. It does not get the database's password."""
        given = os.environ | {f"TILETUNE_{name.upper()}": str(value) for name, value in self if value is not None}
        return {name: value for name, value in given.items() if name != "TILETUNE_DATABASE"}

    def home_token(self) -> str:
        """The admin token of a service in this home folder, which is made when it is first needed."""
        path = self.home / "token"
        if not path.exists():
            self.home.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", dir=self.home) as draft:  # readable by its owner alone
                draft.write(secrets.token_urlsafe(32))
                draft.flush()
                with contextlib.suppress(FileExistsError):  # another process got there first
                    path.hardlink_to(draft.name)
        return path.read_text().strip()

    def token_for(self, server: str) -> str | None:
        """TILETUNE_TOKEN, or else the home folder's token, which never leaves this machine."""
        with contextlib.suppress(ValueError):
            host = urlsplit(server if "://" in server else f"//{server}").hostname
            if not self.token and host in ("localhost", "127.0.0.1", "::1") and (self.home / "token").exists():
                return self.home_token()
        return self.token
