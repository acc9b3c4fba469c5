"""No image is built here. Compose reads the file, and its commands then run as ordinary processes."""

import json
import os
import re
import subprocess
import sys
import tomllib

import pytest

from tests.fleet.rig import ROOT
from tests.fleet.servers import free_port
from tests.services import eventually, run, started
from tests.tools import program
from tiletune.client.api import Client

PASSWORDS = {"POSTGRES_PASSWORD": "for-tests", "REDIS_PASSWORD": "for-tests"}


def config(**variables):
    command = [program("docker-compose"), "--env-file", os.devnull, "--file", ROOT / "docker/compose.yaml"]
    command += ["--profile", "*", "config", "--format", "json"]
    return subprocess.run(command, env={"PATH": os.environ["PATH"]} | variables, capture_output=True, text=True)


@pytest.fixture(scope="module")
def services():
    result = config(**PASSWORDS)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["services"]


@pytest.mark.parametrize("missing", PASSWORDS)
def test_there_is_no_default_password(missing):
    result = config(**PASSWORDS | {missing: ""})
    assert (result.returncode != 0, missing in result.stderr) == (True, True)


def test_ports_are_on_loopback_and_workers_have_no_database(services):
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}
    assert all(services[name]["healthcheck"] for name in ("postgres", "redis", "api"))
    for name in "cuda", "rocm", "vulkan", "emulator":
        assert services[name]["profiles"] == [name]
        assert set(services[name]["environment"]) == {"TILETUNE_BROKER", "TILETUNE_TOKEN"}


def test_each_image_drops_root_and_installs_extras_that_exist(services):
    dockerfile = (ROOT / "docker/Dockerfile").read_text()
    stages = dict(re.findall(r"^FROM \S+ AS (\w+)\n(.*?)(?=^FROM |\Z)", dockerfile, re.MULTILINE | re.DOTALL))
    targets = {service["build"]["target"] for service in services.values() if "build" in service}
    assert [re.findall(r"^USER (.*)", stages[target], re.MULTILINE) for target in targets] == [["10001"]] * 4
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    extras = set(",".join(re.findall(r"\.whl\)\[(.*?)\]", dockerfile)).split(","))
    assert extras == {"server", "cuda", "rocm", "vulkan"} <= set(project["project"]["optional-dependencies"])
    folders = {folder.split("/")[0] for folder in project["tool"]["setuptools"]["package-dir"].values()}
    assert {f"!{folder}" for folder in folders} <= set((ROOT / ".dockerignore").read_text().split())


def test_the_commands_make_a_working_fleet(services, postgres, redis, tmp_path, no_gpu):
    port = str(free_port())
    addresses = {
        "@postgres:5432/tiletune": "@" + postgres.new_database().partition("@")[2],
        "@redis:6379": f"@127.0.0.1:{redis.port}",
        "//api:": "//127.0.0.1:",
        "8000": port,
    }

    def native(words):
        return [re.sub("|".join(addresses), lambda found: addresses[found[0]], word) for word in words]

    def environment(name):
        given = services[name]["environment"]
        return dict(zip(given, native(given.values()), strict=True)) | {"TILETUNE_HOME": str(tmp_path / name)}

    def token(role):
        return run("token", "create", "--role", role, **environment("api")).stdout.strip()

    with started(*native(services["api"]["command"]), **environment("api")):
        check = [sys.executable, *native(services["api"]["healthcheck"]["test"][2:])]
        worker = environment("emulator") | {"TILETUNE_TOKEN": token("worker")}
        eventually(lambda: subprocess.run(check, capture_output=True).returncode == 0)
        with (
            started(*native(services["emulator"]["command"]), **worker),
            Client(f"127.0.0.1:{port}", token("submit")) as client,
        ):
            (kernel,) = client.tune({"m": 72, "n": 40, "k": 56, "dtype": "f16"}, target="h100", trials=1).results
            assert client.program(kernel).binary.startswith(b"\x7fELF")
