"""`tiletune token`, `tiletune db` and `tiletune withdraw`."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tiletune.client.settings import Settings
from tiletune.client.wire import Role
from tiletune.kernels.errors import Refusal

if TYPE_CHECKING:
    from tiletune.service.database import Database


def create_token(name: str | None, role: str, database: str | None, as_json: bool) -> None:
    from tiletune.service import tokens

    with _open(database).writing() as connection:
        token, secret = tokens.create(connection, name, Role(role))
    if as_json:
        click.echo(json.dumps(token.model_dump(mode="json") | {"token": secret}, indent=2))
    else:
        click.echo(f"Token {token.id}, {token.name}, has the {token.role} role. It is shown only now.", err=True)
        click.echo(secret)


def list_tokens(database: str | None, as_json: bool) -> None:
    from tiletune.service import tokens

    with _open(database).reading() as connection:
        listed = tokens.listed(connection)
    if as_json:
        click.echo(json.dumps([token.model_dump(mode="json") for token in listed], indent=2))
        return
    click.echo(f"{'id':>4}  {'role':8}{'created':12}{'revoked':12}name")
    for token in listed:
        revoked = token.revoked_at.date() if token.revoked_at else ""
        click.echo(f"{token.id:4}  {token.role:8}{token.created_at.date()!s:12}{revoked!s:12}{token.name}")


def revoke_token(name: str, database: str | None, as_json: bool) -> None:
    from tiletune.service import tokens

    with _open(database).writing() as connection:
        token = tokens.revoke(connection, name)
    sentence = f"Revoked token {token.id}, {token.name}. Every API process refuses it within a second."
    click.echo(token.model_dump_json(indent=2) if as_json else sentence)


def export_database(file: Path, database: str | None, force: bool, as_json: bool) -> None:
    from tiletune.service import archive

    if file.exists() and not force:
        raise Refusal("file", f"{file} exists. Choose another name, or pass --force")
    if not file.parent.is_dir():
        raise Refusal("file", f"there is no folder {file.parent}")
    location = database or Settings().database
    # Opening would create it, and an empty backup would look like a good one.
    if "://" not in location and not Path(location).expanduser().exists():
        raise Refusal("database", f"there is no database at {location}")
    source = _open(location)
    if source.is_sqlite and file.resolve() == Path(source.name):
        raise Refusal("file", "is the database itself")
    counts = archive.export(source, file)
    click.echo(
        json.dumps(counts, indent=2) if as_json else f"Exported {_contents(counts)} from {source.name} to {file}"
    )


def import_database(file: Path, database: str | None, as_json: bool) -> None:
    from tiletune.service import archive

    target = _open(database)
    counts = archive.restore(target, file)
    click.echo(json.dumps(counts, indent=2) if as_json else f"Imported {_contents(counts)} into {target.name}")


def withdraw(kernel_id: int, reason: str | None, whole_binary: bool, undo: bool, server: str, as_json: bool) -> None:
    from tiletune.client.api import Client

    if not undo and reason is None:
        raise Refusal("reason", "say why with --reason: those who pinned the kernel will read it")
    with Client(server, Settings().token_for(server)) as client:
        kernel = client.reinstate(kernel_id) if undo else client.withdraw(kernel_id, str(reason), whole_binary)
    sentence = f"{'Reinstated' if undo else 'Withdrew'} kernel {kernel.id}: {kernel.problem} on {kernel.target}"
    click.echo(kernel.model_dump_json(indent=2) if as_json else sentence)


def _open(location: str | None) -> "Database":
    from tiletune.service.database import Database

    return Database(location or Settings().database)


def _contents(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{counts[table]:,} {table}" for table in ("jobs", "trials", "kernels", "tokens"))
