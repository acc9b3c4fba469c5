"""Each instruction does what its rules say, on the emulator and on a GPU alike."""

import json
from pathlib import Path

import pytest

from tests.programs import load, target_of
from tests.runtime import probes
from tiletune.kernels.intrinsics import INTRINSICS

EXPECTED = json.loads((Path(__file__).parents[1] / "data" / "instructions.json").read_text())["digests"]


@pytest.mark.parametrize("name", probes.PROBES)
def test_an_instruction_keeps_its_rules(device, name):
    probe, target = probes.PROBES[name], target_of(device)
    if not INTRINSICS[probe.intrinsic].runs_on(target) or (probe.hopper_only and target.capability != 90):
        pytest.skip(f"needs another GPU than {target.name}")
    assert probes.digest(probes.run(device, load(device, probes.program(probe)), probe)) == EXPECTED[name]
