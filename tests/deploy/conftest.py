import contextlib
import json
import sys

import pytest

from tests.conftest import NO_GPU
from tests.services import run
from tiletune.cli import main

CONFIG = {"model_type": "llama", "hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2}
CONFIG |= {"num_hidden_layers": 2, "vocab_size": 136, "torch_dtype": "bfloat16"}
WORKLOAD = "--from", "config.json", "--m", "1..200", "--target", "h100"


@pytest.fixture(scope="session")
def shipped(tmp_path_factory):
    """A folder in which a model was tuned on the emulator, locked and fetched, with no server."""
    folder = tmp_path_factory.mktemp("shipped")
    (folder / "config.json").write_text(json.dumps(CONFIG))
    with contextlib.chdir(folder):
        for command in ("tune", *WORKLOAD), ("lock", *WORKLOAD, "--allow-emulated"), ("fetch", "--out", "bundle"):
            result = run(*command, TILETUNE_HOME=str(folder / "home"), **NO_GPU)
            assert result.returncode == 0, result.stderr
    return folder


@pytest.fixture
def command(capsys, monkeypatch, tmp_path):
    """Runs the command line in this process, in an empty folder. Gives its exit status and all that it printed."""
    monkeypatch.chdir(tmp_path)

    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["tiletune", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, "".join(capsys.readouterr())

    return command
