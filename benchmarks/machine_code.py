"""What the compiler makes of the model's first choices for the suite on an H100. It needs no GPU. Prints Markdown."""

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


def main_loop(cubin):
    """The opcodes of the shortest loop that multiplies."""
    nvdisasm = next(file.locate() for file in metadata.files("nvidia-cuda-nvdisasm") if file.name == "nvdisasm")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "cubin").write_bytes(cubin)
        listing = subprocess.check_output([nvdisasm, "--print-code", Path(folder, "cubin")], text=True)
    labels = {match[1]: match.end() for match in re.finditer(r"^(\.L\w+):", listing, re.MULTILINE)}
    bodies = (listing[labels[branch[1]] : branch.end()] for branch in re.finditer(r"BRA.*?(\.L\w+)", listing))
    loops = (re.findall(r"\*/\s+(?:@!?U?P\d\s+)?([A-Z]\w*)", body) for body in bodies)
    return min((loop for loop in loops if any(opcode.endswith("MMA") for opcode in loop)), key=len)


def main():
    arguments = cases.options(__doc__).parse_args()
    print(f"| case | first choice | registers | loop | of them MMA | of {CHOICES}, spill | serialised | compile, s |")
    print("|---|---|" + "--:|" * 6)
    for _, name, problem in cases.chosen(arguments):
        table = ranked(problem, H100, legal_schedules(problem, H100, arguments.intrinsic))
        binaries, times_s = [], []
        for source in list(dict.fromkeys(generate(problem, schedule).source for schedule in table[: 8 * CHOICES]))[
            :CHOICES
        ]:
            started = time.perf_counter()
            binaries.append(nvrtc.build(source, H100.architecture))
            times_s.append(time.perf_counter() - started)
        loop = main_loop(binaries[0].code)
        spills, serialised = (
            sum(map(test, binaries))
            for test in (lambda b: b.build.spill_bytes > 0, lambda b: "Performance Loss" in b.log)
        )
        figures = (
            binaries[0].build.registers,
            len(loop),
            sum(opcode.endswith("MMA") for opcode in loop),
            spills,
            serialised,
        )
        print(f"| {name} | {table[0]} |", *(f"{figure} |" for figure in figures), f"{max(times_s):.2f} |", flush=True)


if __name__ == "__main__":
    main()
