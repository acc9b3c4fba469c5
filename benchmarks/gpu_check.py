"""Runs the GPU tests and a short benchmark, and writes one report. It needs only the standard library to start.

Each part is a subprocess with its own time limit, and the report is rewritten after each, so a part that fails or
hangs costs only itself. With a `wheelhouse` folder (`make wheels`) it installs without an index, on top of the packages
that this Python already has.
"""

import argparse
import contextlib
import json
import os
import re
import shutil
import signal
import site
import subprocess
import sys
import tempfile
import time
import venv
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[1]
ENVIRONMENT = ROOT / "build" / "gpu-check"
PYTHON = ENVIRONMENT / "bin" / "python"
TOTAL_S = 465
KEPT_CHARACTERS = 12_000

PYTEST = "-m", "pytest", "-q", "-m", "gpu", "--tb=short", "-rfE", "--timeout=90", "--continue-on-collection-errors"
# A fault kills a process's GPU context, so tests are spread over many processes, and the simplest go first.
PARALLEL = "-n", str(min(12, os.cpu_count() or 1))
SANITIZED = "tests/kernels/test_epilogues.py", "-k", "gelu or gated"


class Report:
    def __init__(self, path):
        self.path, self.sections, self.failed = path, [], False
        self.deadline = time.monotonic() + TOTAL_S

    def add(self, title, verdict, body=""):
        self.failed |= not verdict.startswith(("passed", "skipped"))
        self.sections.append((title, verdict, body))
        summary = "".join(f"- {title}: {verdict}\n" for title, verdict, _ in self.sections)
        details = "".join(f"\n## {title}\n\n```\n{body.strip()}\n```\n" for title, _, body in self.sections if body)
        self.path.write_text(f"# GPU check\n\n{summary}{details}")
        print(f"{title}: {verdict}", flush=True)

    def run(self, title, limit_s, *command):
        """Returns the output, or None if the part failed."""
        started = time.monotonic()
        if (limit_s := min(limit_s, self.deadline - started)) < 1:
            return self.add(title, "not run: no time was left")
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            process = subprocess.Popen(command, cwd=ROOT, stdout=log, stderr=log, start_new_session=True)
            try:
                verdict = "failed" if process.wait(limit_s) else "passed"
            except subprocess.TimeoutExpired:
                verdict = "timed out"
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            log.seek(0)
            output = log.read()
        self.add(title, f"{verdict} in {time.monotonic() - started:.0f} s", output[-KEPT_CHARACTERS:])
        return output if verdict == "passed" else None


def install(report):
    venv.create(ENVIRONMENT, clear=True, symlinks=True)
    (packages,) = ENVIRONMENT.glob("lib/*/site-packages")
    (packages / "inherited.pth").write_text("\n".join(site.getsitepackages()))
    # NVIDIA's libraries are sought only in an environment's own folder.
    if (ROOT / "wheelhouse").exists() and not list(ROOT.glob("wheelhouse/nvidia_*")):
        for libraries in [path for folder in site.getsitepackages() for path in Path(folder).glob("nvidia")][:1]:
            (packages / "nvidia").symlink_to(libraries)
    pip = [sys.executable, "-m", "pip", "--python", PYTHON, "install", "--quiet"]
    if wheels := sorted((ROOT / "wheelhouse").glob("*.whl")):
        commands = (
            [*pip, "--no-index", "--no-deps", *wheels],
            [*pip, "--no-index", "--no-deps", "--no-build-isolation", "-e", "."],
        )
    else:
        extras = "server,check,vulkan," + ("rocm" if Path("/dev/kfd").exists() else "cuda")
        commands = ([*pip, "--constraint", "constraints.txt", "-e", f".[{extras}]"],)
    return all(report.run(f"install {step}", 200, *command) is not None for step, command in enumerate(commands, 1))


def passed_intrinsics(results):
    """In the form that tests/data/hardware.json keeps."""
    tests = ElementTree.parse(results).iter("testcase") if results.exists() else ()
    names = (
        re.fullmatch(r"test_a_record_computes_every_layout\[gpu-(.*)\]", test.get("name", ""))
        for test in tests
        if not len(test)
    )
    return sorted(name[1] for name in names if name)


def check(report):
    doctor = report.run("devices", 30, PYTHON, "-m", "tiletune", "doctor", "--json")
    found = {
        pool: finding["detail"].partition(",")[0]
        for pool, findings in json.loads(doctor[doctor.index("{") :] if doctor else "{}").items()
        for finding in findings
        if finding["ok"] and finding["what"].startswith("device")
    }
    if not (model := found.get("cuda") or found.get("rocm")):
        return report.add("GPU", "failed: there is no NVIDIA or AMD GPU here")

    def tests(title, limit_s, *arguments):
        report.run(title, limit_s, PYTHON, *PYTEST, *arguments)

    def benchmark(title, limit_s, script, *arguments):
        report.run(title, limit_s, PYTHON, f"benchmarks/{script}", *arguments)

    results = ENVIRONMENT / "catalogue.xml"
    tests("instructions", 40, *PARALLEL, "tests/runtime/test_instructions.py")
    tests("intrinsics", 50, *PARALLEL, "tests/kernels/test_catalogue.py", f"--junitxml={results}")
    report.add("intrinsics that ran", "passed", json.dumps({model: passed_intrinsics(results)}, indent=1))
    benchmark("benchmark", 90, "suite.py", "square-4k", "llama8b-o-128", "llama8b-qkv-8", "gpt2-head", "--trials", "32")
    tests("families and epilogues", 70, *PARALLEL, "tests/kernels/test_families.py", "tests/kernels/test_epilogues.py")
    tests("large sizes, races and the vendor library", 80, "tests/runtime/test_devices.py")
    tests("tune, fetch and call", 70, *map(str, sorted(ROOT.glob("tests/client/*on_gpu*.py"))))
    for tool in "memcheck", "racecheck":
        if sanitizer := "cuda" in found and shutil.which("compute-sanitizer"):
            report.run(tool, 40, sanitizer, f"--tool={tool}", "--error-exitcode=1", PYTHON, *PYTEST, *SANITIZED)
        else:
            report.add(tool, "skipped: needs compute-sanitizer")
    if "vulkan" in found:
        benchmark("Vulkan", 40, "suite.py", "nn-4k", "--pool", "vulkan", "--trials", "16")
        if "cuda" in found:
            benchmark(
                "mma.sync, beside Vulkan", 30, "suite.py", "nn-4k", "--intrinsic", "mma.m16n8k16.f16", "--trials", "16"
            )
    else:
        report.add("Vulkan", "skipped: no Vulkan device; `devices` says why")
    benchmark("host time of a call", 40, "calling.py")
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--report", type=Path, default=ROOT / "gpu-report.md")
    report = Report(parser.parse_args().report)
    with tempfile.TemporaryDirectory() as home:
        os.environ["TILETUNE_HOME"] = home
        if install(report):
            check(report)
    print(f"The report is {report.path}")
    return report.failed


if __name__ == "__main__":
    sys.exit(main())
