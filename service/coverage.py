"""Which stored kernel serves each M of a problem: what a lookup answers, for a whole range at once."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, select

from tiletune.client.catalogue_wire import Coverage, CoverageQuery
from tiletune.client.errors import NotFound
from tiletune.client.wire import Evidence, Kernel, Span
from tiletune.client.worker_wire import Standing
from tiletune.client.workload import Entry, MRange, shape_key
from tiletune.kernels.targets import Target
from tiletune.service import catalogue, ranges
from tiletune.service.tables import best, kernels


class _Offer(NamedTuple):
    pool: str
    target: str
    evidence: str
    span: Span


def cover(connection: Connection, query: CoverageQuery, targets: Sequence[Target]) -> Coverage:
    """From the first target that has measured kernels for it all, or else, if they are allowed, emulated ones."""
    tables: dict[str, list[ranges.Stored]] = {}
    offers = [list(_offers(connection, entry, targets, tables)) for entry in query.problems]
    for emulated in (False, True) if query.allow_emulated else (False,):
        for target in targets:
            found = [_spans(entry, each, target, emulated) for entry, each in zip(query.problems, offers, strict=True)]
            if not any(gaps for _, gaps in found):
                spans = [each for each, _ in found]
                return Coverage(spans=spans, kernels=_kernels(connection, [span for each in spans for span in each]))
    raise _shortfall(connection, query, offers, targets[0])


def standing(connection: Connection, entry: Entry, target: Target) -> list[Standing]:
    spans, _ = _spans(entry, list(_offers(connection, entry, [target], {})), target, allow_emulated=False)
    schedules = {kernel.id: kernel.schedule for kernel in _kernels(connection, spans)}
    return [Standing(span=span, schedule=schedules[span.kernel_id]) for span in spans]


def _kernels(connection: Connection, spans: Sequence[Span]) -> list[Kernel]:
    kernel_ids = list(dict.fromkeys(span.kernel_id for span in spans))
    return [Kernel.model_validate_json(text) for text in catalogue.texts_of(connection, kernel_ids)]


def _offers(
    connection: Connection, entry: Entry, targets: Sequence[Target] | None, tables: dict[str, list[ranges.Stored]]
) -> Iterator[_Offer]:
    """In the order of `ranges.merged`. `tables` remembers those of each shape."""
    problem, values = entry.problem, entry.m_values
    query = select(best, kernels.c.table_id).join(kernels).order_by(best.c.m)
    if entry.m_range:
        query = query.where(best.c.variant == catalogue.variant(problem), best.c.n == problem.n, best.c.k == problem.k)
        if targets:
            query = query.where(best.c.pool == targets[0].pool, best.c.target.in_({each.name for each in targets}))
    else:
        query = query.where(best.c.problem_key == problem.key)
    own = [
        (row.table_id, _Offer(row.pool, row.target, row.evidence, Span(m=row.m, kernel_id=row.kernel_id)))
        for row in connection.execute(query)
        if row.m in values and row.problem_key == problem.resized(m=row.m).key
    ]
    yield from (offer for table_id, offer in own if not table_id)
    if (shape := shape_key(problem)) not in tables:
        tables[shape] = ranges.of_shape(connection, shape)
    for stored in tables[shape]:
        yield from (
            _Offer(stored.table.pool, stored.table.target, stored.table.evidence, span) for span in stored.spans
        )
    yield from (offer for table_id, offer in own if table_id)


def _spans(
    entry: Entry, offers: Sequence[_Offer], target: Target, allow_emulated: bool
) -> tuple[list[Span], MRange | None]:
    """Also the values of M that no span holds."""
    spans: list[Span] = []
    gaps: MRange | None = entry.m_values
    for evidence in (Evidence.MEASURED, Evidence.EMULATED) if allow_emulated else (Evidence.MEASURED,):
        for span in (offer.span for offer in offers if offer[:3] == (target.pool, target.name, evidence)):
            if gaps and gaps.within(span.m) and (left := gaps.without(span.m.multiples(span.m_multiple_of))) != gaps:
                # With trans_a the gaps are every other M or so, and spans overlap instead.
                values = span.m.within(entry.m_values if entry.problem.trans_a else gaps)
                spans.append(span.model_copy(update={"m": values}))
                gaps = left
    return spans, gaps


def _shortfall(
    connection: Connection, query: CoverageQuery, offers: Sequence[list[_Offer]], target: Target
) -> NotFound:
    entry, own, gaps = next(
        (entry, own, gaps)
        for entry, own in zip(query.problems, offers, strict=True)
        if (gaps := _spans(entry, own, target, query.allow_emulated)[1])
    )
    if not _spans(entry, own, target, allow_emulated=True)[1]:
        return NotFound(
            f"{entry} has only emulated kernels for {target.name}, which no GPU has run. "
            "Tune it on one, or pass --allow-emulated (allow_emulated=true)"
        )
    which = "" if gaps == entry.m_values else f" at M = {gaps!s:.80}"
    places = {offer[:2] for offer in _offers(connection, entry, None, {})} - {(target.pool, target.name)}
    others = ", ".join(sorted(name if pool == target.pool else f"{name} ({pool})" for pool, name in places))
    elsewhere = f" It has kernels for: {others}." if others else ""
    return NotFound(f"{entry} has no kernel for {target.name}{which}.{elsewhere} Tune it with `tiletune tune`")
