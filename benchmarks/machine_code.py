"""What the compiler makes of the model's first choices for the suite on an H100. It needs no GPU. Prints Markdown.

The counts are of the first choice's instructions. In brackets is each count with N and K compiled in as constants.
"""

import re
import subprocess
import tempfile
import time
from importlib import metadata
from pathlib import Path

import cases

from tiletune.kernels.compilers import nvrtc
from tiletune.kernels.space import generate
from tiletune.kernels.support import legal_schedules
from tiletune.kernels.targets import find_target
from tiletune.search.model import ranked

CHOICES = 8
H100 = find_target("h100")


def disassembled(cubin):
    nvdisasm = next(file.locate() for file in metadata.files("nvidia-cuda-nvdisasm") if file.name == "nvdisasm")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "cubin").write_bytes(cubin)
        return subprocess.check_output([nvdisasm, "--print-code", Path(folder, "cubin")], text=True)


def opcodes(listing):
    return re.findall(r"\*/\s+(?:@!?U?P\d\s+)?([A-Z]\w*)", listing)


def counts(cubin):
    """In all, in the shortest loop that multiplies, and from the wait for the previous kernel to the first load."""
    listing = disassembled(cubin)
    labels = {match[1]: match.end() for match in re.finditer(r"^(\.L\w+):", listing, re.MULTILINE)}
    loops = (opcodes(listing[labels[branch[1]] : branch.end()]) for branch in re.finditer(r"BRA.*?(\.L\w+)", listing))
    loop = min((loop for loop in loops if any(opcode.endswith("MMA") for opcode in loop)), key=len)
    before, load, _ = listing.partition("UTMALDG")
    start = len(opcodes(before.rpartition("ACQBULK")[2])) if load else 0
    return len(opcodes(listing)), len(loop), sum(opcode.endswith("MMA") for opcode in loop), start


def with_sizes(source, problem, schedule):
    n = "n" if "mma." in schedule.intrinsic.removeprefix("wgmma") else "rows" if schedule.swap else "columns"
    return source.replace(
        "u64 partials, u64 counters) {\n", f"u64 partials, u64 counters) {{\n{n} = {problem.n}, k = {problem.k};\n"
    )


def main():
    arguments = cases.options(__doc__).parse_args()
    counted = "instructions", "main loop", "of them MMA", "until the first load"
    cases.header("case", "first choice", "registers", *counted, f"of {CHOICES}, spill", "serialised", "compile, s")
    for _, name, problem in cases.chosen(arguments):
        table = ranked(problem, H100, legal_schedules(problem, H100, arguments.intrinsic))
        sources = list(dict.fromkeys(generate(problem, schedule).source for schedule in table[: 8 * CHOICES]))
        binaries, times_s = [], []
        for source in sources[:CHOICES]:
            started = time.perf_counter()
            binaries.append(nvrtc.build(source, H100.architecture))
            times_s.append(time.perf_counter() - started)
        fixed = nvrtc.build(with_sizes(sources[0], problem, table[0]), H100.architecture)
        pairs = (f"{ours} ({other})" for ours, other in zip(counts(binaries[0].code), counts(fixed.code), strict=True))
        spills = ", ".join(f"{each.build.spill_bytes} bytes" for each in binaries if each.build.spill_bytes)
        serialised = sum("Performance Loss" in each.log for each in binaries)
        cases.row(name, table[0], binaries[0].build.registers, *pairs, spills or 0, serialised, max(times_s))


if __name__ == "__main__":
    main()
