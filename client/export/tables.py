"""The generated part of an export: binaries, plans as functions, and the tables that launcher.c reads."""

import re
import struct
from collections.abc import Iterable, Iterator, Sequence

from tiletune.client.export.spelling import comment, expression, integer, string
from tiletune.client.placements import Tuned
from tiletune.kernels.errors import Refusal
from tiletune.kernels.plan import MATRICES, Coefficient, Launch, LaunchPlan, Scalar, TensorMap
from tiletune.kernels.problem import Problem
from tiletune.kernels.targets import capability_of

Groups = dict[Problem, list[Tuned]]  # by the problem at M = 1

# In the order of launcher.c's `inputs`.
_INPUTS = (
    *("m", "n", "k", "batch", "resident", "scratch", "counters"),
    *(name + part for name in MATRICES for part in ("", "_pitch", "_batch_pitch")),
)
_MAX_ARGUMENTS, _MAX_NUMBERS = 64, 256  # as in launcher.c
_WORDS_IN_A_LINE = 6


def by_problem(tuned: Sequence[Tuned]) -> Groups:
    groups: Groups = {}
    for kernel in tuned:
        groups.setdefault(kernel.record.problem.resized(m=1), []).append(kernel)
    return groups


def declarations(groups: Groups, prefix: str) -> str:
    """The members of the enum of problems."""
    lines = []
    for problem, kernels in groups.items():
        name = re.sub("[^A-Z0-9]+", "_", f"N{problem.n} K{problem.k} {str(problem).partition(' ')[2]}".upper())
        tuned_for = "; ".join(str(kernel.serves or kernel.record.problem.m) for kernel in kernels)
        evidence = " and ".join(sorted({kernel.record.evidence for kernel in kernels}))
        lines += [comment(f"Tuned for M = {tuned_for:.80} ({evidence})."), f"{prefix}_{name},"]
    return "\n  ".join(lines)


def definitions(groups: Groups) -> str:
    kernels = [(index, kernel) for index, group in enumerate(groups.values()) for kernel in group]
    binaries = {code: index for index, code in enumerate(dict.fromkeys(each.program.binary for _, each in kernels))}
    first = kernels[0][1].record
    parts = [
        f"#define TARGET {string(f'{first.target} ({first.build.architecture})')}",
        f"#define CAPABILITY {integer(capability_of(first.build.architecture))}",
        f"#define MIN_DRIVER {integer(max(kernel.record.build.min_driver for _, kernel in kernels))}",
        *(_array(f"uint64_t binary_{index}", _words(code)) for code, index in binaries.items()),
        _array("void *const binaries", (f"binary_{index}" for index in binaries.values())),
        _array("problem_record problems", map(_problem, groups)),
    ]
    records = []
    for index, (problem, kernel) in enumerate(kernels):
        plan, spans = kernel.program.plan, kernel.serves.spans if kernel.serves else ()
        parts += [
            comment(f"{kernel.record.problem}: {kernel.record.schedule}") + "\n" + _plan(f"plan_{index}", plan),
            _array(f"int64_t spans_{index}", [*(f"{integer(low)}, {integer(high)}" for low, high in spans), "0"]),
            *(
                _array(f"argument_record arguments_{index}_{number}", map(_argument, launch.arguments))
                for number, launch in enumerate(plan.launches)
            ),
        ]
        launches = (_launch(launch, f"arguments_{index}_{number}") for number, launch in enumerate(plan.launches))
        numbers = problem, binaries[kernel.program.binary], kernel.record.problem.m, len(plan.launches)
        records.append(_braced(*map(integer, numbers), f"spans_{index}", f"plan_{index}", _braced(*launches)))
    return "\n\n".join([*parts, _array("kernel_record kernel_records", records)])


def _braced(*items: str) -> str:
    return "{" + ", ".join(items) + "}"


def _array(declaration: str, rows: Iterable[str]) -> str:
    return f"static const {declaration}[] = {{\n" + "".join(f"  {row},\n" for row in rows) + "};"


def _words(code: bytes) -> Iterator[str]:
    """Words, not bytes: they are aligned as an ELF file must be, and compile several times faster."""
    words = [f"{word:#x}" for (word,) in struct.iter_unpack("<Q", code + bytes(8 - len(code) % 8))]
    return (", ".join(words[start : start + _WORDS_IN_A_LINE]) for start in range(0, len(words), _WORDS_IN_A_LINE))


def _problem(problem: Problem) -> str:
    def matrix(name: str) -> str:
        if name not in problem.storage:
            return _braced("0", "0", "0", "0")
        at_1, at_2 = problem.storage[name], problem.resized(m=2).storage[name]
        sides = (integer(x) if x == y else "M" for x, y in ((at_1.rows, at_2.rows), (at_1.columns, at_2.columns)))
        return _braced(*sides, integer(at_1.dtype.bits), integer(at_1.batch > 1))

    numbers = problem.n, problem.k, problem.batch, problem.alpha, problem.beta, problem.out_dtype.is_integer
    return _braced(string(f"M{str(problem)[1:]}"), *map(integer, numbers), _braced(*map(matrix, MATRICES)))


def _argument(argument: Scalar | Coefficient | TensorMap) -> str:
    if isinstance(argument, TensorMap):
        element = f"CU_TENSOR_MAP_DATA_TYPE_UINT{integer(8 * argument.element_bytes)}"
        swizzle = f"CU_TENSOR_MAP_SWIZZLE_{integer(argument.swizzle_bytes)}B"
        return _braced("TENSOR_MAP", element, swizzle, integer(argument.box_columns), integer(argument.box_rows))
    kinds = {"i32": "I32", "u64": "U64", "alpha": "ALPHA", "beta": "BETA"}
    return _braced(kinds[argument.value if isinstance(argument, Coefficient) else argument.type], "0", "0", "0", "0")


def _launch(launch: Launch, arguments: str) -> str:
    numbers = launch.threads, launch.shared_bytes, launch.cluster, launch.programmatic, len(launch.arguments)
    return _braced(string(launch.entry), *map(integer, numbers), arguments)


def formulas(plan: LaunchPlan) -> list[str]:
    """In the order in which launcher.c takes their values."""
    found = [plan.scratch_bytes, plan.counter_bytes]
    for launch in plan.launches:
        found.append(launch.blocks)
        for argument in launch.arguments:
            if isinstance(argument, TensorMap):
                found += [argument.address, *argument.sizes, *argument.pitches]
            elif isinstance(argument, Scalar):
                found.append(argument.value)
    return found


def _plan(function: str, plan: LaunchPlan) -> str:
    results = formulas(plan)
    counts = (len(launch.arguments) for launch in plan.launches)
    if len(results) + len(plan.definitions) > _MAX_NUMBERS or not all(0 < n <= _MAX_ARGUMENTS for n in counts):
        raise Refusal("plan", f"must have 1 to {_MAX_ARGUMENTS} arguments, and at most {_MAX_NUMBERS} formulas")
    names, lines = {name: f"e->inputs[{index}]" for index, name in enumerate(_INPUTS)}, []
    for index, (name, formula) in enumerate(plan.definitions, len(results)):
        lines.append(f"e->numbers[{index}] = {expression(formula, names)}; {comment(name)}")
        names[name] = f"e->numbers[{index}]"
    lines += [f"if ({expression(need.holds, names)} == 0) return {string(need.reason)};" for need in plan.needs]
    lines += [f"e->numbers[{index}] = {expression(formula, names)};" for index, formula in enumerate(results)]
    body = "".join(f"  {line}\n" for line in [*lines, "return NULL;"])
    return f"static const char *{function}(evaluation *e) {{\n{body}}}"
