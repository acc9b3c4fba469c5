"""Settings, read from TILETUNE_* variables."""

import contextlib
import os
import secrets
import tempfile
from pathlib import Path

import platformdirs
from pydantic import Field, PositiveFloat, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="TILETUNE_", env_ignore_empty=True, frozen=True)

    home: Path = Field(default_factory=lambda: platformdirs.user_data_path("tiletune"))
    cache: Path = Field(default_factory=lambda fields: fields["home"] / "cache")
    # A Redis URL, or the folder of the filesystem broker.
    broker: str = Field(default_factory=lambda fields: str(fields["home"] / "broker"))
    token: str | None = Field(default=None, repr=False)
    lease_s: PositiveFloat = 15
    trial_timeout_s: PositiveFloat = 30

    @field_validator("home", "cache")
    @classmethod
    def _absolute(cls, path: Path) -> Path:
        return path.expanduser().resolve()

    def environment(self) -> dict[str, str]:
        """For a child process that must see these settings."""
        return os.environ | {f"TILETUNE_{name.upper()}": str(value) for name, value in self if value is not None}

    def home_token(self) -> str:
        """TILETUNE_TOKEN, or else a secret kept in the home folder, which its service and workers then share."""
        if self.token:
            return self.token
        path = self.home / "token"
        if not path.exists():
            self.home.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", dir=self.home) as draft:  # readable by its owner alone
                draft.write(secrets.token_urlsafe(32))
                draft.flush()
                with contextlib.suppress(FileExistsError):  # another process got there first
                    path.hardlink_to(draft.name)
        return path.read_text().strip()
