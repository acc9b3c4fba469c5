"""Where every reader puts its lines: fills in the options, checks each problem, and merges the duplicates."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from pydantic import ValidationError

from tiletune.client.errors import as_refusal
from tiletune.client.importers.options import ImportOptions
from tiletune.client.workload import MAX_COUNT, Entry, Skipped, Workload, merged
from tiletune.kernels.dtypes import DType
from tiletune.kernels.errors import Refusal

MAX_ENTRIES = 50_000
MAX_SKIPPED = 100_000
MODEL_FORMAT = "Hugging Face config"
_NEEDED = {"m": "Give it with --m, such as --m 1..8192", "dtype": "Give it with --dtype, such as --dtype bf16"}

Source = TypeVar("Source")
Fields = dict[str, Any]


def numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    """Without blank lines and comments."""
    for number, line in enumerate(text.split("\n"), 1):
        if (line := line.strip()) and not line.startswith("#"):
            yield number, line


class Collector:
    def __init__(self, options: ImportOptions) -> None:
        self.options = options
        self._defaults = options.problem_fields
        self._unused = set(self._defaults)
        self._entries: list[Entry] = []
        self._counts: list[int] = []
        self._places: dict[object, int] = {}
        self._seen: dict[object, int | str] = {}
        self._skipped: list[Skipped] = []
        self._notes: dict[str, None] = {}
        self._missing: Refusal | None = None

    def add(self, line: int, read: Callable[[Source], Fields], source: Source, calls: int = 1) -> None:
        """`read` turns the source into an entry's flat fields, or raises ValueError with the reason that it cannot.

        Logs repeat a few lines many times, so a source that is text or a tuple is read only once.
        """
        if not isinstance(source, str | tuple):
            outcome = self._place(read, source)
        elif source in self._seen:
            outcome = self._seen[source]
        else:
            outcome = self._seen[source] = self._place(read, source)
        if isinstance(outcome, str):
            self.skip(line, outcome)
        elif outcome >= MAX_ENTRIES:
            raise Refusal("file", f"it has more than {MAX_ENTRIES:,} different problems, which is the limit. Split it")
        else:
            self._counts[outcome] += calls * self._entries[outcome].count

    def skip(self, line: int, reason: str) -> None:
        if len(self._skipped) == MAX_SKIPPED:
            first = f"The first is line {self._skipped[0].line}: {self._skipped[0].reason}"
            raise self._missing or Refusal("file", f"more than {MAX_SKIPPED:,} lines are unusable. {first}")
        self._skipped.append(Skipped(line=line, reason=reason))

    def note(self, text: str) -> None:
        self._notes[text] = None

    def take_option(self, name: str) -> Any:
        """For a reader that applies an option itself."""
        self._unused.discard(name)
        return self._defaults.pop(name, None)

    def workload(self, format: str) -> Workload:
        if self._missing and not self._entries:
            raise self._missing
        entries = merged(
            entry if count == entry.count else entry.model_copy(update={"count": min(max(count, 1), MAX_COUNT)})
            for entry, count in zip(self._entries, self._counts, strict=True)
        )
        if format != MODEL_FORMAT and (self.options.fused or self.options.tensor_parallel > 1):
            option = "fused" if self.options.fused else "tensor_parallel"
            raise Refusal(option, f"it applies to a model's config.json, and this is a {format}. Leave it out")
        for name in sorted(self._unused if entries else ()):
            self.note(f"--{name.replace('_', '-')} was not used: the file decides {name} for every problem")
        if any(entry.problem.dtype == DType.F32 for entry in entries):
            self.note(
                "NVIDIA's tensor cores have no f32 matmul, so tuning refuses f32 there. "
                "--tf32 tunes it as tf32, which rounds A and B to 10 bits of mantissa"
            )
        return Workload(format=format, entries=tuple(entries), skipped=tuple(self._skipped), notes=tuple(self._notes))

    def _place(self, read: Callable[[Source], Fields], source: Source) -> int | str:
        """The index of the source's entry, or why it has none."""
        try:
            entry = self._entry(read(source))
        except ValidationError as error:
            return str(as_refusal(error.errors()))
        except ValueError as error:
            return str(error)
        place = self._places.setdefault(entry, len(self._entries))
        if place == len(self._entries):
            self._entries.append(entry)
            self._counts.append(0)
        return place

    def _entry(self, given: Fields) -> Entry:
        self._unused.intersection_update(given)
        fields = self._defaults | given
        for name, advice in _NEEDED.items():
            if name not in fields and "k" in fields:
                missing = Refusal(name, f"the file does not say. {advice}")
                self._missing = self._missing or missing
                raise missing
        entry = Entry.from_flat(fields)
        return as_tf32(entry) if self.options.tf32 else entry


def as_tf32(entry: Entry) -> Entry:
    if entry.problem.dtype != DType.F32:
        return entry
    return Entry.from_flat(entry.flat() | {"dtype": DType.TF32})


def required(given: Mapping[str, Any], name: str) -> Any:
    if given.get(name) is None:
        raise Refusal(name, "it is missing")
    return given[name]
