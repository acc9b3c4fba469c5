"""Kernels to call, built without a service. They are compiled for real; their records carry no time."""

import functools
import hashlib
from datetime import UTC, datetime

import ml_dtypes
import numpy as np

from tests.programs import H100, compiled, pick
from tiletune.client.bundle import Bundle, Manifest
from tiletune.client.catalogue_wire import Coverage
from tiletune.client.lock import Lock
from tiletune.client.placements import Tuned
from tiletune.client.wire import Kernel, Span
from tiletune.client.workload import Entry, MRange
from tiletune.kernels.problem import Problem
from tiletune.kernels.space import generate

LINEAR = Problem(m=64, n=136, k=72, dtype="bf16", trans_b=True)


@functools.cache
def tuned(problem, family="", target=H100, serves=None, **factors):
    schedule = pick(problem, family, target, **factors)
    program = generate(problem, schedule)
    binary = compiled(program.source, target.architecture)
    record = Kernel(
        id=1,
        problem=problem,
        pool=target.pool,
        target=target.name,
        intrinsic=schedule.intrinsic,
        schedule=schedule,
        evidence="emulated",
        estimate_us=1,
        plan=program.plan,
        build=binary.build,
        binary_sha256=hashlib.sha256(binary.code).hexdigest(),
        source_sha256=hashlib.sha256(program.source.encode()).hexdigest(),
        created_at=datetime(2027, 1, 1, tzinfo=UTC),
    )
    return Tuned(record, program.model_copy(update={"binary": binary.code}), serves and MRange.parse(serves))


def with_record(kernel, **fields):
    return Tuned(kernel.record.model_copy(update=fields), kernel.program, kernel.serves)


def write_bundle(kernels, folder):
    records = [kernel.record.model_copy(update={"id": number}) for number, kernel in enumerate(kernels, 1)]
    spans = [[Span(m=record.problem.m, kernel_id=record.id)] for record in records]
    lock = Lock.of([Entry(problem=record.problem) for record in records], Coverage(kernels=records, spans=spans))
    contents = {kernel.record.binary_sha256: kernel.program.binary for kernel in kernels}
    contents |= {kernel.record.source_sha256: kernel.program.source.encode() for kernel in kernels}
    Bundle(Manifest(batch_invariant=False, lock=lock, kernels=records), contents).write(folder)
    return folder


def integers(*shape, dtype=ml_dtypes.bfloat16):
    return np.random.default_rng(shape).integers(-1, 2, shape).astype(dtype)


def exact(a, b):
    return a.astype(np.float32) @ b.astype(np.float32)
