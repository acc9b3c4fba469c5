"""The manual says what the product does."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from tests.services import running_service
from tiletune.cli import tiletune

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# This environment is installed, these tests are running, and the service is started on a free port.
DONE_ALREADY = "python3 -m venv", "pip install", "make test", "tiletune serve", ".venv/bin/tiletune serve"


def test_the_table_of_intrinsics_is_current():
    tabulate = runpy.run_path(str(ROOT / "docs/tabulate_intrinsics.py"))
    assert tabulate["updated_page"]() == tabulate["PAGE"].read_text(), "run docs/tabulate_intrinsics.py"


@pytest.mark.parametrize("page", ["README.md", "docs/quick-start.md"])
def test_the_commands_of_a_page_run(home, tmp_path, no_gpu, page):
    blocks = re.findall(r"```(sh|python)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    with running_service(home) as service:
        for language, text in blocks:
            lines = (
                text.replace("http://127.0.0.1:8000", service.url)
                .replace("make ", f"make -C {ROOT} ", "make demo" in text)
                .splitlines()
            )
            script = "\n".join(line for line in lines if not line.startswith(DONE_ALREADY))
            command = ["bash", "-ec", script] if language == "sh" else [sys.executable, "-c", script]
            result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
            assert result.returncode == 0, f"{script}\n{result.stdout}{result.stderr}"
        assert httpx.get(f"{service.url}/v1/kernels").json()["items"]


def test_the_reference_has_every_command_and_public_route(service):
    reference = (ROOT / "docs/reference.md").read_text()
    assert set(re.findall(r"\| `tiletune (\w+)`", reference)) == set(tiletune.commands)
    paths = httpx.get(f"{service.url}/openapi.json").json()["paths"]
    routes = {
        f"{method.upper()} {path}"
        for path, methods in paths.items()
        for method in methods
        if not re.search("task_id|worker_id", path)
    }
    assert set(re.findall(r"`((?:GET|POST|PUT|DELETE) /\S+)`", reference)) == routes


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
        ]


def test_every_command_that_prints_a_result_takes_json():
    leaves = [
        each for command in tiletune.commands.values() for each in getattr(command, "commands", {"": command}).values()
    ]
    without = {command.name for command in leaves if "as_json" not in [parameter.name for parameter in command.params]}
    assert without == {"serve", "worker", "source"}
