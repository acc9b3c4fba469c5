"""`tiletune export --c`: the C compiles against the real cuda.h, and computes what the Python plans do."""

import itertools
import subprocess
import sys
import sysconfig
from dataclasses import replace
from pathlib import Path

import pytest

from tests.client.tuned import LINEAR, tuned, with_record, write_bundle
from tests.tools import missing, program
from tiletune.client.export import to_c
from tiletune.client.export.tables import formulas
from tiletune.kernels.errors import Refusal
from tiletune.kernels.formula import evaluate
from tiletune.kernels.plan import Call, Need, Scalar, Workspace
from tiletune.kernels.problem import Problem

STRICT = "-Wall", "-Wextra", "-Werror", "-Wpedantic", "-Wconversion", "-Wshadow"
PROBE = Path(__file__).with_name("export_probe.c")
DEEP = Problem(m=100, n=264, k=2048, dtype="bf16", trans_b=True)
PACKED = Problem(m=100, n=264, k=2048, batch=2, dtype="e4m3", trans_a=True, scale="row_column", bias=True)
BAD_CALL, NO_KERNEL = 1, 2


@pytest.fixture(scope="module")
def table():
    return [
        tuned(DEEP.resized(m=16), "wgmma", serves="1..32,90", split_k=4, swap=True),
        tuned(DEEP.resized(m=256), "wgmma", serves="33..89,91..256", cluster_m=2, store="tma"),
        tuned(DEEP, "mma", split_k=1),
        tuned(PACKED, "wgmma", split_k=2),
    ]


@pytest.fixture(scope="module")
def compile_c():
    folders = Path(sysconfig.get_path("purelib"), "nvidia/cu13/include"), Path("/usr/local/cuda/include")
    headers = next((folder for folder in folders if (folder / "cuda.h").exists()), None) or missing("cuda.h")

    def compile_c(folder, *arguments, compiler="gcc"):
        command = program(compiler), *STRICT, "-isystem", headers, "-I.", *arguments
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[:3000]

    return compile_c


@pytest.fixture
def probe(compile_c, tmp_path):
    def probe(kernels, calls):
        for name, text in to_c(kernels).items():
            (tmp_path / name).write_text(text)
        # The functions that call the driver are unused here, and the linker drops them.
        dropping = "-ffunction-sections", "-Wl,--gc-sections"
        compile_c(
            tmp_path, "-std=c11", "-fsanitize=undefined", "-fno-sanitize-recover", *dropping, PROBE, "-o", "probe"
        )
        lines = "".join(" ".join(map(str, call)) + "\n" for call in calls)
        done = subprocess.run([tmp_path / "probe"], input=lines, capture_output=True, text=True, check=True)
        return done.stdout.splitlines()

    return probe


def numbers(kernel, m, a, padding):
    """What the Python plan gives for the probe's call."""
    plan = kernel.program.plan
    call = Call.packed(kernel.record.problem.resized(m=m), {"a": a, "b": 2 << 40, "c": 3 << 40})
    call = call._replace(a=call.a._replace(pitch=call.a.pitch + padding, batch_pitch=2 * call.a.batch_pitch))
    values = plan.values(call, Workspace(4 << 40, 5 << 40), 66)
    return [evaluate(formula, values) for formula in formulas(plan)]


def with_plan(kernel, **fields):
    plan = kernel.program.plan.model_copy(update=fields)
    return replace(kernel, program=kernel.program.model_copy(update={"plan": plan}))


def test_c_chooses_by_m_and_computes_what_python_does(table, probe):
    chosen = {(0, 1): 0, (0, 32): 0, (0, 33): 1, (0, 90): 0, (0, 100): 1, (0, 257): 1, (0, 1 << 20): 1}
    chosen |= {(1, 16): 3, (1, 100): 3, (1, 4112): 3}
    calls = [(*key, a, padding) for key, a, padding in itertools.product(chosen, (1 << 40, 1 << 46 | 16), (0, 16))]
    *lines, workspace = probe(table, calls)
    for (problem, m, a, padding), line in zip(calls, lines, strict=True):
        expected = [chosen[problem, m], *numbers(table[chosen[problem, m]], m, a, padding)]
        assert line.split()[: len(expected)] == list(map(str, expected)), (problem, m)
    needs = [numbers(table[kernel], m, 0, 0)[:2] for kernel, m in ((0, 90), (1, 300), (3, 300))]
    assert list(map(int, workspace.split())) == [max(sizes) for sizes in zip(*needs, strict=True)]


def test_c_refuses_what_python_refuses(table, probe):
    lines = probe(table, [(0, 8, 258, 0), (0, 8, 256, -2), (0, -1, 256, 0), (2, 8, 256, 0), (0, 8, 256, 1 << 62)])
    with pytest.raises(Refusal) as refused:
        numbers(table[0], 8, 258, 0)
    assert lines[0] == f"error {NO_KERNEL} Mx264x2048 bf16 trans_b: {refused.value.reason}"
    assert [line.split()[:2] for line in lines[1:4]] == [["error", str(BAD_CALL)]] * 3
    assert lines[4].split()[0] == "2"  # the tensor maps' pitch overflows, and the kernel without them takes it


def test_every_operator_rounds_as_in_python(probe):
    operands = itertools.product(("m", "(0 - m)", "(m - m)"), ("7", "(0 - 7)"))
    forms = "{} // {}", "{} % {}", "cdiv({}, {})", "{} | {}", "min({}, {}, 3) * max(m, 9)", "{} <= 0 <= {}", "{} >= {}"
    arguments = [Scalar(type="u64", value=form.format(*pair)) for pair in operands for form in forms]
    kernel = with_plan(tuned(LINEAR, "wgmma"), arguments=(*arguments, Scalar(type="u64", value="True + (m == m)")))
    for m, line in zip((1, 7, 20), probe([kernel], [(0, m, 256, 0) for m in (1, 7, 20)]), strict=False):
        expected = numbers(kernel, m, 256, 0)
        assert list(map(int, line.split()[1 : len(expected) + 1])) == expected


def test_text_from_a_bundle_stays_text(probe):
    text = 'x"); } */ ??/ \\ %n %s é\t#error /* GENERATED */'
    kernel = with_plan(
        with_record(tuned(LINEAR, "wgmma"), target=text + "\n#error"),
        entry=text,
        definitions=(
            *tuned(LINEAR, "wgmma").program.plan.definitions,
            (text + "\n#error", "1"),
            ("int", "1 // (m - 2)"),
        ),
        needs=(Need(holds="m >= 2", field="m", reason=text),),
    )
    lines = probe([kernel], [(0, 1, 256, 0), (0, 2, 256, 0)])
    assert [line.partition(": ")[2] for line in lines[:2]] == [text, "the call is too large"]


@pytest.mark.parametrize("formula", ["exit", "system(1)", "min(m)", "1" + "0" * 19, "'1'", "m ** 2", "m; m"])
def test_a_formula_that_is_not_arithmetic_is_refused(formula):
    with pytest.raises(Refusal, match="plan: "):
        to_c([with_plan(tuned(LINEAR, "wgmma"), blocks=formula)])


def test_only_cuda_kernels_and_plain_names_are_exported():
    kernel = tuned(LINEAR, "wgmma")
    with pytest.raises(Refusal, match="only for CUDA"):
        to_c([with_record(kernel, pool="rocm")])
    with pytest.raises(Refusal, match="name: "):
        to_c([kernel], "../x")


def test_the_command_writes_files_that_compile(table, compile_c, tmp_path):
    write_bundle(table, tmp_path / "bundle")

    def export(*options):
        command = sys.executable, "-m", "tiletune", "export", "--c", *options
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    done = export("--out", "engine", "--name", "llama")
    assert (done.returncode, "never run on a GPU" in done.stderr) == (0, True), done.stderr
    compile_c(tmp_path, "-std=c11", "-O2", "-c", "engine/llama.c")
    (tmp_path / "user.cpp").write_text(
        '#include "engine/llama.h"\nauto c = llama_packed(LLAMA_N264_K2048_BF16_TRANS_B, 8);'
    )
    compile_c(tmp_path, "-c", "user.cpp", compiler="g++")
    assert all(kernel.program.binary in (tmp_path / "llama.o").read_bytes() for kernel in table)

    (tmp_path / "tiletune.c").write_text("int mine;")
    assert (export().returncode, (tmp_path / "tiletune.c").read_text()) == (2, "int mine;")
