"""What a model runs: problems, the values of M that each stands for, and how often it is called."""

import bisect
import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Self

from pydantic import (
    BeforeValidator,
    Field,
    GetJsonSchemaHandler,
    PlainSerializer,
    StringConstraints,
    ValidationInfo,
    WithJsonSchema,
    field_validator,
    model_serializer,
    model_validator,
)

from tiletune.kernels.problem import MAX_SIZE, Problem
from tiletune.kernels.record import Record

MAX_SPANS = 4096
MAX_COUNT = 10**15
_SPAN = re.compile(r"([1-9][0-9]{0,8})(?:\.0{1,2})?(?:\s*\.\.\s*([1-9][0-9]{0,8}))?")


class MRange(Record):
    """A set of values of M. It is read from, and travels as, `4096`, `"1..8192"`, `"1,16,256"` or a mix of them."""

    spans: tuple[tuple[int, int], ...] = Field(description="First and last values; ascending, and never touching.")

    @classmethod
    def parse(cls, given: object) -> "MRange":
        """Also takes a list of numbers and ranges. Raises ValueError."""
        return cls.model_construct(spans=_read_spans(given))

    @classmethod
    def of(cls, spans: Iterable[tuple[int, int]]) -> "MRange | None":
        """The union of these first and last values, in any order. None if it is empty."""
        joined = _joined_spans(spans)
        return cls.model_construct(spans=joined) if joined else None

    @model_validator(mode="before")
    @classmethod
    def _read(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.keys() == {"spans"} and isinstance(given["spans"], list | tuple):
            given = [f"{span[0]}..{span[-1]}" if isinstance(span, list | tuple) else span for span in given["spans"]]
        return {"spans": _read_spans(given)}

    @model_serializer
    def plain(self) -> int | str:
        """A number if there is only one, else the text."""
        return self.largest if self.is_single else str(self)

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        size = {"type": "integer", "minimum": 1, "maximum": MAX_SIZE}
        span = r"[1-9][0-9]*(\.\.[1-9][0-9]*)?"
        text = {"type": "string", "pattern": f"^{span}(,{span})*$", "examples": ["1..8192", "1,16,256"]}
        return {"anyOf": [size, text, {"type": "array", "items": size, "minItems": 1, "maxItems": MAX_SPANS}]}

    @property
    def smallest(self) -> int:
        return self.spans[0][0]

    @property
    def largest(self) -> int:
        return self.spans[-1][1]

    @property
    def is_single(self) -> bool:
        return self.smallest == self.largest

    def without(self, other: "MRange | None") -> "MRange | None":
        holes, left = other.spans if other else (), []
        for first, last in self.spans:
            index = max(0, bisect.bisect_left(holes, (first, 0)) - 1)
            while index < len(holes) and holes[index][0] <= last:
                left.append((first, holes[index][0] - 1))
                first, index = max(first, holes[index][1] + 1), index + 1
            left.append((first, last))
        return MRange.of(left)

    def within(self, other: "MRange") -> "MRange | None":
        return self.without(self.without(other))

    def multiples(self, step: int) -> "MRange | None":
        if step == 1:
            return self
        return MRange.of((m, m) for first, last in self.spans for m in range(first + -first % step, last + 1, step))

    def __contains__(self, m: int) -> bool:
        after = bisect.bisect_right(self.spans, (m, MAX_SIZE))
        return after > 0 and m <= self.spans[after - 1][1]

    def __str__(self) -> str:
        return ",".join(
            str(first) if first == last else f"{first}{',' if last == first + 1 else '..'}{last}"
            for first, last in self.spans
        )


def _read_spans(given: object) -> tuple[tuple[int, int], ...]:
    if isinstance(given, range) and given.step == 1 and given:
        given = f"{given[0]}..{given[-1]}"
    items = given if isinstance(given, list | tuple | range) and given else [given]
    spans = _joined_spans(_read_span(part.strip()) for item in items for part in str(item).split(","))
    if len(spans) > MAX_SPANS:
        raise ValueError(f"lists {len(spans)} values; the limit is {MAX_SPANS}. Give a range, such as 1..8192")
    return spans


def _joined_spans(given: Iterable[tuple[int, int]]) -> tuple[tuple[int, int], ...]:
    spans: list[tuple[int, int]] = []
    for first, last in sorted(span for span in given if span[0] <= span[1]):
        if spans and first <= spans[-1][1] + 1:
            spans[-1] = spans[-1][0], max(last, spans[-1][1])
        else:
            spans.append((first, last))
    return tuple(spans)


def _read_span(text: str) -> tuple[int, int]:
    match = _SPAN.fullmatch(text)
    if not match or int(match[2] or match[1]) > MAX_SIZE:
        forms = "a range such as 1..8192, or a list such as 1,16,256"
        raise ValueError(f"must be a whole number from 1 to {MAX_SIZE}, {forms}; not {text[:40]!r}")
    first, last = int(match[1]), int(match[2] or match[1])
    if first > last:
        raise ValueError(f"the range {text} runs backwards. Write {last}..{first}")
    return first, last


class Entry(Record):
    """One line of a workload."""

    problem: Problem
    m_range: MRange | None = Field(default=None, description="Set if it stands for several M; `problem.m` is the last.")
    count: int = Field(default=1, ge=1, le=MAX_COUNT, description="Calls, over all of its values of M.")
    names: tuple[Annotated[str, StringConstraints(max_length=200)], ...] = ()

    @field_validator("m_range")
    @classmethod
    def _ends_at_the_problem(cls, m_range: MRange | None, info: ValidationInfo) -> MRange | None:
        if m_range and "problem" in info.data and m_range.largest != info.data["problem"].m:
            raise ValueError(f"the problem's m must be {m_range.largest}, the largest of its range")
        return None if not m_range or m_range.is_single else m_range

    @classmethod
    def from_flat(cls, given: Mapping[str, Any]) -> Self:
        """The inverse of `flat`. Raises pydantic's ValidationError, located at the flat field."""
        fields = dict(given)
        own: dict[str, Any] = {name: fields.pop(name) for name in ("count", "names") if name in fields}
        if isinstance(fields.get("m"), str | list | tuple | range | MRange):
            m = _WithM(m=fields["m"]).m
            fields["m"], own["m_range"] = m.largest, m
        return cls(problem=Problem.model_validate(fields), **own)

    def flat(self) -> dict[str, Any]:
        """The problem's fields, with m as a number or the range's text, then the count and any names."""
        fields = self.problem.model_dump(mode="json") | {"count": self.count}
        if self.m_range:
            fields["m"] = self.m_range.plain()
        return fields | ({"names": list(self.names)} if self.names else {})

    @property
    def m_values(self) -> MRange:
        return self.m_range or MRange.parse(self.problem.m)

    def __str__(self) -> str:
        return f"{self.m_range or self.problem.m}{str(self.problem).removeprefix(str(self.problem.m))}"


class _WithM(Record):
    m: MRange


def _from_flat(given: Any) -> Any:
    if isinstance(given, Entry | Problem):
        return given if isinstance(given, Entry) else Entry(problem=given)
    if not isinstance(given, Mapping):
        raise ValueError("must be an object with a problem's fields, such as m, n, k and dtype")
    return Entry.from_flat(given)


def _flat_schema() -> dict[str, Any]:
    schema, entry = Problem.model_json_schema(), Entry.model_json_schema()["properties"]
    fields = schema["properties"] | {"m": _WithM.model_json_schema()["$defs"]["MRange"]}
    types = schema.pop("$defs")["DType"]
    fields |= dict.fromkeys(("dtype", "b_dtype", "out_dtype"), types)
    return schema | {"title": "Entry", "properties": fields | {name: entry[name] for name in ("count", "names")}}


# An entry as jobs and lock files spell it: `Entry.flat`.
FlatEntry = Annotated[Entry, BeforeValidator(_from_flat), PlainSerializer(Entry.flat), WithJsonSchema(_flat_schema())]


def shape_key(problem: Problem) -> str:
    """Equal for problems that differ only in M."""
    return problem.resized(m=1).key


def merged(entries: Iterable[Entry]) -> list[Entry]:
    """Equal entries become one, in the place of the first, with all their calls and names."""
    groups: dict[tuple[Problem, MRange | None], list[Entry]] = {}
    for entry in entries:
        groups.setdefault((entry.problem, entry.m_range), []).append(entry)
    return [group[0] if len(group) == 1 else _joined(group) for group in groups.values()]


def _joined(group: list[Entry]) -> Entry:
    names = tuple(dict.fromkeys(name for entry in group for name in entry.names))
    return group[0].model_copy(update={"count": min(sum(entry.count for entry in group), MAX_COUNT), "names": names})


class Skipped(Record):
    line: int = Field(description="Counted from 1. In a recording, the number of the first such call.")
    reason: str


class Workload(Record):
    """What was read from a file, or recorded."""

    format: str
    entries: tuple[Entry, ...]
    skipped: tuple[Skipped, ...] = ()
    notes: tuple[str, ...] = Field(default=(), description="What was assumed or passed over, to be shown to the user.")

    def preview(self) -> dict[str, Any]:
        """As JSON, this is itself a list that can be imported."""
        return {
            "problems": [entry.flat() for entry in self.entries],
            "skipped": [skipped.model_dump() for skipped in self.skipped],
        }
