"""Bundles of emulated kernels, made with no server."""

import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import tiletune
from tests.conftest import NO_GPU
from tests.deploy.conftest import WORKLOAD
from tests.services import run
from tiletune.client.bundle import Bundle, Damaged, Manifest
from tiletune.client.catalogue_wire import Coverage
from tiletune.client.lock import Lock
from tiletune.client.wire import Span
from tiletune.kernels.targets import find_target
from tiletune.runtime import pools
from tiletune.runtime.device import Found


@pytest.fixture
def bundle(shipped, tmp_path):
    return shutil.copytree(shipped / "bundle", tmp_path / "moved")


def rewrite(path, content):
    path.unlink()
    path.write_bytes(content)


def relocked(bundle, kernels):
    """A bundle of these kernels, each for its own M."""
    spans = [[Span(m=kernel.problem.m, kernel_id=kernel.id)] for kernel in kernels]
    lock = Lock.of([tiletune.Entry(problem=k.problem) for k in kernels], Coverage(spans=spans, kernels=kernels))
    return Bundle(Manifest(batch_invariant=lock.batch_invariant, lock=lock, kernels=kernels), bundle.contents)


def test_every_call_of_the_model_hits_a_moved_bundle(shipped, bundle):
    kernels, rng = tiletune.load(bundle, strict=True), np.random.default_rng(0)
    entries = tiletune.import_path(shipped / "config.json", tiletune.ImportOptions(m="1..200")).entries
    assert len(entries) == 2
    for entry in entries:
        w = rng.integers(-1, 2, (entry.problem.n, entry.problem.k)).astype(ml_dtypes.bfloat16)
        for m in 1, 17, 131, 200:
            x = rng.integers(-1, 2, (m, entry.problem.k)).astype(ml_dtypes.bfloat16)
            assert np.array_equal(kernels.matmul(x, w.T), x.astype(np.float32) @ w.T.astype(np.float32))
        own = [tuned for tuned in kernels.tuned if tuned.record.problem.n == entry.problem.n]
        assert all(sum(m in tuned.serves for tuned in own) == 1 for m in range(1, 201))


def test_loading_needs_no_server_package_and_no_compiler(bundle):
    code = "import sys, tiletune; tiletune.load(sys.argv[1]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-P", "-c", code, bundle], text=True, env={"PATH": ""}).split()
    assert not {"optuna", "celery", "fastapi", "sqlalchemy", "tiletune.kernels.compilers"} & set(loaded)
    assert not any(path.stat().st_mode & 0o222 for path in bundle.iterdir())


def test_tuning_again_is_answered_from_the_home_folder(shipped, monkeypatch):
    monkeypatch.chdir(shipped)
    job = json.loads(run("tune", *WORKLOAD, "--json", TILETUNE_HOME=str(shipped / "home"), **NO_GPU).stdout)
    assert (job["state"], [task["reused"] for task in job["tasks"]]) == ("succeeded", [True, True])
    assert {kernel["id"] for kernel in job["results"]} == {pin.id for pin in Lock.read().kernels}
    assert all(point["time_us"] is None for table in job["tables"] for point in table["points"])


@pytest.mark.parametrize(
    ("pattern", "edit", "reason"),
    [
        ("*.cubin", lambda content: content[:-1] + b"!", "is damaged"),
        ("*.cu", lambda content: content + b" ", "is damaged"),
        ("*.cubin", None, "is missing"),
        (
            "manifest.json",
            lambda content: content.replace(b'"threads": ', b'"threads": 1', 1),
            "does not have the hash",
        ),
        ("manifest.json", lambda content: content[:100], "cannot use"),
        ("manifest.json", lambda content: content.replace(b'"version": 1', b'"version": 2', 1), "Upgrade tiletune"),
    ],
)
def test_damage_is_found_at_load_and_by_check(bundle, command, pattern, edit, reason):
    assert command("check", bundle, "--hashes-only")[0] == 0
    path = min(bundle.glob(pattern))
    rewrite(path, edit(path.read_bytes())) if edit else path.unlink()
    with pytest.raises(Damaged, match=reason):
        tiletune.load(bundle)
    status, output = command("check", bundle)
    assert (status, path.name in output) == (1, True)


@pytest.mark.parametrize(
    ("model", "driver", "sides"),
    [("a100", 13000, r"h100 \(sm_90a\).*a100 \(sm_80\)"), ("h200", 11080, r"needs .* 11\.8")],
)
def test_another_gpu_or_an_old_driver_is_refused_with_both_sides(bundle, command, monkeypatch, model, driver, sides):
    emulated = Bundle.read(bundle)
    kernel = emulated.manifest.kernels[0].model_copy(update={"evidence": "measured", "time_us": 1})
    relocked(emulated, [type(kernel)(**dict(kernel))]).write(bundle)
    monkeypatch.setattr(pools, "survey", lambda pool: pools.Survey([Found(0, "", driver, find_target(model))], [], ""))
    with pytest.raises(tiletune.Refusal, match=sides):
        tiletune.load(bundle)
    assert [command("check", bundle, *options)[0] for options in ([], ["--hashes-only"])] == [1, 0]


def test_a_bundle_says_whether_it_is_batch_invariant(bundle):
    whole = Bundle.read(bundle)
    kernel = whole.manifest.kernels[0]
    twin = kernel.model_copy(update={"id": 99, "problem": kernel.problem.resized(m=999)})
    split = twin.model_copy(update={"schedule": kernel.schedule.model_copy(update={"split_k": 7})})
    streamed = twin.model_copy(update={"schedule": kernel.schedule.varied(stream_k=132)})
    routed = twin.model_copy(update={"evidence": type(kernel.evidence).MEASURED, "time_us": 2, "vendor_time_us": 1})
    other = twin.model_copy(update={"binary_sha256": "0" * 64})
    answers = [
        relocked(whole, [kernel, each]).manifest.batch_invariant for each in (twin, split, streamed, routed, other)
    ]
    assert answers == [True, False, False, False, False]
    assert json.loads((bundle / "manifest.json").read_text())["batch_invariant"] == whole.manifest.lock.batch_invariant


def test_eight_at_once_replace_and_read_one_bundle(bundle):
    whole = Bundle.read(bundle)
    versions = whole, relocked(whole, whole.manifest.kernels[:1])
    (bundle / "notes.txt").write_text("mine")

    def replace_and_read(index):
        for turn in range(4):
            versions[(index + turn) % 2].write(bundle)
            assert Bundle.read(bundle).manifest in [version.manifest for version in versions]

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(replace_and_read, range(8)))
    assert {path.name for path in bundle.iterdir()} == {
        "manifest.json",
        "notes.txt",
        *Bundle.read(bundle).manifest.files,
    }


def test_another_programs_manifest_is_left_alone(bundle, tmp_path):
    (tmp_path / "manifest.json").write_text("{}")
    with pytest.raises(tiletune.Refusal, match="not a bundle's"):
        Bundle.read(bundle).write(tmp_path)
    assert (tmp_path / "manifest.json").read_text() == "{}"
