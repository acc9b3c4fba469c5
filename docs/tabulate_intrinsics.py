"""Rewrites the tables of intrinsics.md from the records: python docs/tabulate_intrinsics.py"""

import json
from pathlib import Path

from tiletune.kernels.intrinsics import INTRINSICS
from tiletune.kernels.targets import KNOWN_TARGETS, Pool

PAGE = Path(__file__).with_name("intrinsics.md")
HARDWARE = Path(__file__).parents[1] / "tests" / "data" / "hardware.json"
START, END = "<!-- generated from the records -->\n", "<!-- end -->\n"


def table(pool, runs):
    targets = {}
    for target in KNOWN_TARGETS:
        if target.pool == pool:
            targets.setdefault(target.architecture, target)
    columns = sorted(targets.values(), key=lambda target: target.capability)
    lines = [["intrinsic", "sums", *(f"{t.architecture} ({t.name})" for t in columns), "run on hardware"]]
    lines.append(["---"] * len(lines[0]))
    for record in INTRINSICS.values():
        if record.pool == pool:
            cells = (
                "" if not record.runs_on(t) else "yes" if record.is_native(t.architecture) else "slow" for t in columns
            )
            models = ", ".join(model for model, names in runs.items() if record.name in names)
            lines.append([f"`{record.name}`", record.acc_dtype, *cells, models or "no"])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def updated_page():
    text, runs = PAGE.read_text(), json.loads(HARDWARE.read_text())
    tables = f"\n### NVIDIA\n\n{table(Pool.CUDA, runs)}\n### AMD\n\n{table(Pool.ROCM, runs)}\n"
    return text[: text.index(START)] + START + tables + text[text.index(END) :]


if __name__ == "__main__":
    PAGE.write_text(updated_page())
