"""tiletune works when it is installed away from the checkout."""

import json
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PIP = [sys.executable, "-m", "pip", "--quiet"]
OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index"]


@pytest.fixture
def repository(tmp_path):
    """The working tree, committed to a repository of its own."""
    copy = tmp_path / "repository"
    names = subprocess.check_output(
        ["git", "ls-files", "--cached", "--others", "--exclude-standard"], cwd=ROOT, text=True
    )
    for name in names.splitlines():
        if (ROOT / name).exists():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    for command in "init -q", "add .", "-c user.name=test -c user.email=test@localhost commit -qm test":
        subprocess.run(["git", *command.split()], cwd=copy, check=True)
    return copy


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_tunes(tmp_path, repository, no_gpu, source):
    requirement = f"git+{repository.as_uri()}"
    if source == "wheel":
        subprocess.run([*PIP, "wheel", *OFFLINE, "--wheel-dir", tmp_path, repository], check=True)
        (requirement,) = tmp_path.glob("*.whl")
    subprocess.run([*PIP, "install", *OFFLINE, "--target", tmp_path / "site", requirement], check=True)
    shutil.rmtree(repository)

    # The dependencies come from this environment as a plain folder, which leaves out its editable tiletune.
    venv = tmp_path / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    (packages,) = venv.glob("lib/*/site-packages")
    (packages / "paths.pth").write_text(f"{tmp_path / 'site'}\n{sysconfig.get_path('purelib')}\n")
    command = [venv / "bin/python", tmp_path / "site/bin/tiletune", "tune", "72x40x56", "--trials", "1", "--json"]
    assert json.loads(subprocess.check_output(command, cwd=tmp_path))["state"] == "succeeded"
