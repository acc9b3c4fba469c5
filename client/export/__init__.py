"""Tuned kernels as a .c and a .h file over the CUDA driver API, for programs without Python."""

import re
from collections.abc import Sequence
from importlib import resources

from tiletune.client.export import tables
from tiletune.client.placements import Tuned
from tiletune.kernels.errors import Refusal
from tiletune.kernels.targets import Pool


def to_c(tuned: Sequence[Tuned], name: str = "tiletune") -> dict[str, str]:
    """The two files, by name. `name` also starts every public symbol, so one program can link several exports."""
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,40}", name) or name in ("cuda", "stdint", "stdio", "stdlib", "stddef"):
        raise Refusal("name", f"must be a lower-case C identifier that names no header in use, not {name!r:.50}")
    if not tuned:
        raise Refusal("bundle", "has no kernel")
    if other := next((kernel.record for kernel in tuned if kernel.record.pool != Pool.CUDA), None):
        raise Refusal("bundle", f"is for {other.target}, in the {other.pool} pool. C is exported only for CUDA")
    if len(architectures := {kernel.record.build.architecture for kernel in tuned}) > 1:
        raise Refusal("bundle", f"mixes {' and '.join(sorted(architectures))}. Export each on its own")

    def filled(template: str, content: str) -> str:
        text = resources.files(__name__).joinpath(template).read_text()
        text = (
            text.replace("PREFIX_", f"{name.upper()}_").replace("prefix_", f"{name}_").replace("prefix.h", f"{name}.h")
        )
        return text.replace("/* GENERATED */", content)

    groups = tables.by_problem(tuned)
    return {
        f"{name}.h": filled("interface.h", tables.declarations(groups, name.upper())),
        f"{name}.c": filled("launcher.c", tables.definitions(groups)),
    }
