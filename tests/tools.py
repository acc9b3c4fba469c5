"""The programs that tests/install_tools.sh provides."""

import os
import shutil
from pathlib import Path

import pytest

PREFIX = Path(__file__).parents[1] / "build" / "tools"


def missing(name):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {name}")


def program(name):
    folders = [os.environ["PATH"], PREFIX / "bin", *Path("/usr/lib/postgresql").glob("*/bin")]
    return shutil.which(name, path=os.pathsep.join(map(str, folders))) or missing(name)
