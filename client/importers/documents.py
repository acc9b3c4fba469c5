"""JSON and YAML, with the line that each mapping starts on."""

import json
import re
from collections.abc import Iterator
from typing import Any

import yaml

from tiletune.kernels.errors import Refusal

MAX_DEPTH = 32
MAX_VALUES = 2_000_000
_JSON_BRACES = re.compile(r'(?:[^"{}]++|"(?:[^"\\]++|\\.)*+")*+([{}])')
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


class _Loader(yaml.CSafeLoader):
    def text(self, node: yaml.ScalarNode) -> str:
        return str(self.construct_scalar(node))

    def located(self, node: yaml.MappingNode) -> Located:
        line = node.start_mark.line + 1
        _located([(key.value, value.value) for key, value in node.value if isinstance(key.value, str)], line)
        return _located(list(self.construct_mapping(node, deep=True).items()), line)


_Loader.add_constructor("tag:yaml.org,2002:map", _Loader.located)
# YAML would read 010 as 8 and 1:30 as 90. The fields read their own text.
for _tag in "int", "float", "timestamp":
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _Loader.text)


def read_yaml(text: str) -> object:
    """Several documents give one list."""
    try:
        _check_size(text)
        documents = [document for document in yaml.load_all(text, _Loader) if document is not None]
    except yaml.YAMLError as error:
        mark, reason = getattr(error, "problem_mark", None), getattr(error, "problem", None) or error
        raise Refusal("file", f"{f'line {mark.line + 1}: ' if mark else ''}bad YAML: {reason}") from None
    if len(documents) == 1:
        return documents[0]
    return [item for document in documents for item in (document if isinstance(document, list) else [document])]


def _check_size(text: str) -> None:
    """Before anything is built: libyaml recurses without a limit, and aliases multiply."""
    values, opened, sizes = 0, [], {}
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = values - before
        elif isinstance(event, yaml.AliasEvent):
            values += sizes.get(event.anchor, 0)
        values += 1
        if len(opened) > MAX_DEPTH or values > MAX_VALUES:
            raise Refusal("file", f"YAML may nest {MAX_DEPTH} deep and hold {MAX_VALUES:,} values; this has more")
