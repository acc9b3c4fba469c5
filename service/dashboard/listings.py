"""Code to read and to copy."""

import functools
import json
import shlex

from markupsafe import Markup
from pygments import highlight  # type: ignore[import-untyped]
from pygments.formatters import HtmlFormatter  # type: ignore[import-untyped]
from pygments.lexers import get_lexer_by_name  # type: ignore[import-untyped]

from tiletune.client.wire import DispatchTable, Evidence
from tiletune.kernels.problem import Storage
from tiletune.kernels.targets import Pool
from tiletune.service.dashboard.rows import KernelRow


@functools.lru_cache(32)
def highlighted(code: str, language: str) -> Markup:
    """Pygments escapes the text."""
    return Markup(highlight(code, get_lexer_by_name(language), HtmlFormatter(nowrap=True)))


def language_of(pool: Pool) -> str:
    return "glsl" if pool == Pool.VULKAN else "cuda"


def python_call(kernel: KernelRow, table: DispatchTable | None, server: str) -> str:
    """A whole program, which fetches this very kernel, with any others of its table, and calls it once."""
    problem, emulated = kernel.problem, kernel.evidence == Evidence.EMULATED
    module = "numpy" if emulated or kernel.pool == Pool.VULKAN else "cupy"
    stored = {name: each for name, each in problem.storage.items() if name != "c" or problem.beta}
    imports = {module, "tiletune"}

    def array(name: str, storage: Storage) -> str:
        columns = storage.row_bytes // storage.dtype.size_bytes()
        shape = (storage.rows, columns) if name in ("a", "b", "c") else (columns,)
        source = "ml_dtypes" if "float8" in storage.dtype.array_name or storage.dtype == "bf16" else module
        imports.add(source)
        sizes = (storage.batch, *shape) if storage.batch > 1 else shape
        return f"{name} = {module}.ones({sizes}, {source}.{storage.dtype.array_name})"

    def operand(name: str, transposed: bool) -> str:
        return name if not transposed else f"{name}.T" if stored[name].batch == 1 else f"{name}.swapaxes(1, 2)"

    arrays = [array(name, storage) for name, storage in stored.items()]
    arguments = [operand("a", problem.trans_a), operand("b", problem.trans_b)]
    arguments += [f"{name}={name}" for name in ("bias", "a_scale", "b_scale") if name in stored]
    arguments += [f'activation="{problem.activation}"'] * bool(problem.activation)
    arguments += ["alpha=0.5"] * problem.alpha + ["beta=1.0", "out=c"] * problem.beta
    fetched = f"map(client.kernel, {table.kernel_ids})" if table else f"[client.kernel({kernel.id})]"
    lines = [
        *(f"import {name}" for name in sorted(imports)),
        "",
        f"client = tiletune.Client({json.dumps(server)})",
        f"kernels = client.download({fetched})",
        "",
        *["# numpy arrays run on the emulator, slowly. CuPy arrays run on a GPU."] * emulated,
        *arrays,
        f"c = kernels.matmul({', '.join(arguments)})",
    ]
    return "\n".join(lines)


def pinning_commands(kernel: KernelRow, table: DispatchTable | None, server: str) -> str:
    problem = kernel.problem
    words = [f"{problem.n}x{problem.k}", "--m", str(table.m_range)] if table else [str(problem).split()[0]]
    fields = problem.model_dump(mode="json", exclude={"m", "n", "k"}, exclude_defaults=True)
    if problem.out_dtype == problem.dtype.default_output:
        fields.pop("out_dtype", None)
    fields |= {"target": kernel.target} | ({"pool": kernel.pool} if kernel.pool == Pool.VULKAN else {})
    for name, value in (fields | {"server": server}).items():
        words += [f"--{name.replace('_', '-')}", *[str(value)] * (value is not True)]
    words += ["--allow-emulated"] * (kernel.evidence == Evidence.EMULATED)
    return f"tiletune lock {shlex.join(words)}\ntiletune fetch --out bundle"
