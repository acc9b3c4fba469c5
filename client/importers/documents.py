"""JSON and YAML, with the line that each mapping starts on."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from tiletune.kernels.errors import Refusal

MAX_DEPTH = 32
MAX_VALUES = 2_000_000
_JSON_BRACES = re.compile(r'(?:[^"{}]++|"(?:[^"\\]++|\\.)*+")*+([{}])')
_NULLS = ("", "~", "null", "Null", "NULL")
_SPACE = re.compile(r"\s*")


class Located(dict[Any, Any]):
    line = 1


def line_of(item: object, default: int = 1) -> int:
    return getattr(item, "line", default)


def _located(pairs: list[tuple[Any, Any]], line: int) -> Located:
    mapping = Located(pairs)
    mapping.line = line
    if len(mapping) < len(pairs):
        seen = set()
        for key, value in pairs:
            if key in seen or value == mapping[key]:
                seen.add(key)
            else:
                raise Refusal("file", f"line {line}: {str(key)[:40]!r} is given twice, with different values")
    return mapping


def read_json(text: str) -> object:
    """Several values, as in JSON Lines, give a list."""
    starts = _object_lines(text)
    decoder = json.JSONDecoder(object_pairs_hook=lambda pairs: _located(pairs, next(starts)))
    values, position = [], 0
    try:
        while (space := _SPACE.match(text, position)) and space.end() < len(text):
            value, position = decoder.raw_decode(text, space.end())
            values.append(value)
    except json.JSONDecodeError as error:
        raise Refusal("file", f"line {error.lineno}, column {error.colno}: bad JSON: {error.msg}") from None
    except Refusal:
        raise
    except (RecursionError, ValueError):
        raise Refusal("file", "bad JSON: it nests too deeply, or a number is too long") from None
    return values[0] if len(values) == 1 else values


def _object_lines(text: str) -> Iterator[int]:
    """The line that each object opens on, in the order in which they close, which is the decoder's."""
    opened, line, position = [], 1, 0
    while match := _JSON_BRACES.match(text, position):
        line += text.count("\n", position, match.end())
        position = match.end()
        if match[1] == "{":
            opened.append(line)
        else:
            yield opened.pop()


class _Open(NamedTuple):
    """A YAML list or mapping whose end has not come yet."""

    start: Any
    items: list[Any]
    values_before: int


def read_yaml(text: str) -> object:
    """Several documents give one list."""
    try:
        documents = [document for document in _documents(text) if document is not None]
    except yaml.YAMLError as error:
        mark, reason = getattr(error, "problem_mark", None), getattr(error, "problem", None) or error
        raise Refusal("file", f"{f'line {mark.line + 1}: ' if mark else ''}bad YAML: {reason}") from None
    if len(documents) == 1:
        return documents[0]
    return [item for document in documents for item in (document if isinstance(document, list) else [document])]


def _documents(text: str) -> list[Any]:
    """Built from the parser's events, which bounds depth and aliases and is several times faster than `yaml.load`.

    Scalars stay text for the fields to read: YAML would take 010 for 8 and 1:30 for 90.
    """
    opened, values = [_Open(None, [], 0)], 0
    anchors: dict[str | None, tuple[Any, int]] = {}
    for event in yaml.parse(text, yaml.CBaseLoader):
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            value = None if not event.style and event.value in _NULLS else event.value
            anchors[event.anchor] = value, 1
            values += 1
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append(_Open(event, [], values))
            if len(opened) > MAX_DEPTH:
                raise Refusal("file", f"YAML may nest {MAX_DEPTH} deep; this goes deeper")
            continue
        elif isinstance(event, yaml.CollectionEndEvent):
            start, items, before = opened.pop()
            value = _mapping(items, start.start_mark.line + 1) if isinstance(event, yaml.MappingEndEvent) else items
            values += 1
            anchors[start.anchor] = value, values - before
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise yaml.YAMLError(f"the alias *{event.anchor} has no anchor above it")
            value, size = anchors[event.anchor]
            values += size
        else:
            continue
        if values > MAX_VALUES:
            raise Refusal("file", f"YAML may hold {MAX_VALUES:,} values, with its aliases written out; this has more")
        opened[-1].items.append(value)
    return opened[0].items


def _mapping(items: list[Any], line: int) -> Located:
    mapping = _located(list(zip(map(str, items[::2]), items[1::2], strict=True)), line)
    bases = mapping.pop("<<", [])
    for base in bases if isinstance(bases, list) else [bases]:
        if not isinstance(base, dict):
            raise Refusal("file", f"line {line}: bad YAML: only a mapping can be merged with <<")
        mapping.update({key: value for key, value in base.items() if key not in mapping})
    return mapping
