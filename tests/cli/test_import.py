import json

import pytest
from click.testing import CliRunner

from tests.services import run
from tiletune.cli import tiletune

LIST = "name,n,k,dtype\nup,40,56,f16\nwide,40,0,f16\ngate,40,56,f16\n"


@pytest.fixture
def file(tmp_path):
    (tmp_path / "shapes.csv").write_text(LIST)
    return str(tmp_path / "shapes.csv")


def test_the_preview_shows_problems_and_skipped_lines(file):
    result = CliRunner().invoke(tiletune, ["import", file, "--m", "1..64", "--trans-b"])
    assert result.stdout.splitlines()[2].split() == ["1..64", "40", "56", "1", "f16", "2", "trans_b", "up,", "gate"]
    assert f"{file}:3: skipped: k: must be" in result.stderr


def test_the_json_imports_again(file):
    first = CliRunner().invoke(tiletune, ["import", file, "--m", "16,1", "--json"]).stdout
    second = CliRunner().invoke(tiletune, ["import", "-", "--json"], input=first).stdout
    (problem,), (skipped,) = json.loads(first).values()
    assert (problem["m"], problem["n"], problem["count"], skipped["line"]) == ("1,16", 40, 2, 3)
    assert json.loads(second)["problems"] == [problem]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["import", "FILE"], "Give it with --m"),
        (["import", "absent.csv"], "cannot read absent.csv"),
        (["import", "FILE", "--m", "8", "--activation", "tanh"], "no usable problem"),
        (["tune", "--from", "FILE", "--m", "9..3"], "m: the range 9..3 runs backwards"),
        (["tune", "--from", "FILE", "--m", "8", "--intrinsic", "nope"], "unknown intrinsic"),
        (["tune", "8x8", "--m", "4", "--dtype", "e4m3", "--target", "a100"], "4x8x8 e4m3"),
        (["tune"], "name a shape"),
    ],
)
def test_bad_input_exits_2(file, home, no_gpu, arguments, message):
    result = run(*(file if word == "FILE" else word for word in arguments))
    assert (result.returncode, message in result.stderr, home.exists()) == (2, True, False), result.stderr


def test_tuning_a_file_covers_its_values_of_m(file, service):
    result = run("tune", "--from", file, "--m", "3..9,24", "--trials", "1", "--server", service.url, "--json")
    assert result.returncode == 0, result.stderr
    job = json.loads(result.stdout)
    (task,), (table,) = job["tasks"], job["tables"]
    assert (task["m_range"], task["count"], table["m_range"]) == ("3..9,24", 2, "3..9,24")
    assert [point["m"] for point in table["points"]] == [3, 4, 5, 6, 7, 8, 9, 24]
    assert {kernel["id"] for kernel in job["results"]} == {span["kernel_id"] for span in table["spans"]}
    assert ":3: skipped" in result.stderr
