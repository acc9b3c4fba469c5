"""Tokens. Only their hashes are stored: a secret of 256 random bits needs no salt and no slow hash."""

import hashlib
import secrets
import time
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection, insert, select, update

from tiletune.client.errors import NotFound
from tiletune.client.settings import Settings
from tiletune.client.wire import Role
from tiletune.kernels.errors import Refusal
from tiletune.kernels.record import Record
from tiletune.service.database import next_id
from tiletune.service.tables import tokens

_PREFIX = "tiletune_"
_MAX_NAME = 100


class Holder(NamedTuple):
    """Who makes a request."""

    name: str | None  # None: someone on this machine, with no token
    role: Role
    revoked: bool = False


class Token(Record):
    id: int
    name: str
    role: Role
    created_at: datetime
    revoked_at: datetime | None


def digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


def create(connection: Connection, name: str | None, role: Role) -> tuple[Token, str]:
    """Returns the secret too, which cannot be had again."""
    token_id, secret = next_id(connection, tokens), _PREFIX + secrets.token_urlsafe(32)
    name = f"{role}-{token_id}" if name is None else name.strip()
    if not 0 < len(name) <= _MAX_NAME or not name.isprintable() or name.isdecimal():
        raise Refusal("name", f"must be 1 to {_MAX_NAME} printable characters, and not a number")
    if any(token.name == name and not token.revoked_at for token in listed(connection)):
        raise Refusal("name", f"there is already a token named {name!r}. Revoke it, or choose another name")
    row = {"id": token_id, "name": name, "role": role, "secret_sha256": digest(secret), "created_at": time.time()}
    connection.execute(insert(tokens), row)
    return listed(connection)[-1], secret


def listed(connection: Connection) -> list[Token]:
    rows = connection.execute(select(tokens).order_by(tokens.c.id))
    return [Token.model_validate(row, from_attributes=True) for row in rows]


def revoke(connection: Connection, name_or_id: str) -> Token:
    for token in listed(connection):
        if name_or_id in (token.name, str(token.id)) and not token.revoked_at:
            connection.execute(update(tokens).where(tokens.c.id == token.id).values(revoked_at=time.time()))
            return token
    raise NotFound(f"no token in use has the name or id {name_or_id!r}. `tiletune token list` shows them")


def holders(connection: Connection) -> dict[str, Holder]:
    """By the hash of the secret."""
    rows = connection.execute(select(tokens))
    return {row.secret_sha256: Holder(row.name, Role(row.role), row.revoked_at is not None) for row in rows}


def own_holders(settings: Settings) -> dict[str, Holder]:
    """The service's own admin tokens. A created token that happens to be in its environment keeps its role."""
    own = {digest(settings.home_token()): Holder("home", Role.ADMIN)}
    if settings.token and not settings.token.strip().startswith(_PREFIX):
        own[digest(settings.token.strip())] = Holder("environment", Role.ADMIN)
    return own
