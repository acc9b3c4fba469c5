import json

import pytest

from tests.client.importers.reading import listed, only, read
from tiletune import Refusal, import_bytes, import_path
from tiletune.client.importers import MAX_FILE_BYTES, collector

CLEAN = "m,n,k,dtype,trans_b,count\n16,4096,1024,bf16,true,3\n1..64,512,256,f16,false,1\n16,4096,1024,bf16,true,2\n"
PROBLEMS = ["16x4096x1024 bf16>bf16 trans_b *5", "1..64x512x256 f16>f16"]
YAML = """\
# serving
problems:
  - &first {m: 16, n: 4096, k: 1024, dtype: bf16, trans_b: yes, count: 3}
  - M: 1..64
    N: 512
    K: 256
    dtype: Half
  - {<<: *first, count: 2}
"""


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeffShapes for March;;;;;\r\n;;;;;\r\n" + CLEAN.upper().replace(",", ";").replace("\n", "\r\n;;;;;\r\n"),
        CLEAN.replace(",", "\t").replace("trans_b", "Trans B").replace("\n", "\r"),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",", "   "),
        CLEAN.replace("4096", '"4,096"').replace("1024", "1024.0"),
        CLEAN.replace(",", ";").replace("4096", "4.096").replace("1024", "1024,00"),
        CLEAN.replace("\n1..64", "\n# the draft model\nm,n,k,dtype,trans_b,count\n1..64"),
        CLEAN.replace("4096", "4.096E+03").replace("\n16,", "\n1.60E+01,"),
        "Our shapes (M, N, K)\n2026\n" + CLEAN,
        YAML,
    ],
)
def test_a_list_reads_the_same_however_it_was_saved(text):
    workload = read(text)
    assert (listed(workload), workload.skipped) == (PROBLEMS, ())


def test_a_preview_imports_unchanged():
    first = read('name,m,n,k,dtype,scale\nup,"16, 256",8,8,fp8,Tensor\ngate,"16, 256",8,8,fp8,tensor\n,1,8,8,s8,\n')
    assert first.entries[0].names == ("up", "gate")
    assert read(json.dumps(first.preview())).preview() == first.preview()
    assert read("\n".join(map(json.dumps, first.preview()["problems"]))).entries == first.entries


def test_options_fill_in_only_what_is_left_out():
    workload = read("m,n,k,dtype\n,8,16,\n4,8,16,f16\n", m="1..32", dtype="bf16", trans_b=True)
    assert listed(workload) == ["1..32x8x16 bf16>bf16 trans_b", "4x8x16 f16>f16 trans_b"]
    assert any("--dtype was not used" in note for note in read(CLEAN, dtype="s8").notes)


def test_f32_becomes_tf32_only_when_asked():
    text = "m,n,k,dtype,trans_b\n8,8,8,float32,0\n"
    assert (only(text), only(text, tf32=True)) == ("8x8x8 f32>f32", "8x8x8 tf32>f32")
    assert ("--tf32" in read(text).notes[0], read(text, tf32=True).notes) == (True, ())


def test_every_unusable_row_is_listed():
    rows = {
        "0;8;8;f16": "m: must be a whole number",
        "8;8;;f16": "k: Field required",
        "8;8;8;f17": "unknown type",
        "8;8;8;": "--dtype",
        "8;8;8;f16;1;1": "6 cells",
        "8,192;8;8;f16": "one number or a list",
        "8;4.000;8;f16": "could be 4 or 4000",
        "8;1.28E+05;8;f16": "may have been rounded",
        "#REF!;8;8;f16": "starts with #",
        "Total;16;16;f16": "totals",
        "8;8;8;f16;T": "BLAS exchanges M and N",
    }
    workload = read("\n".join(["title", "m;n;k;dtype;trans_a", "8;8;8;f16", "", *rows]))
    assert listed(workload) == ["8x8x8 f16>f16"]
    for line, (skipped, reason) in enumerate(zip(workload.skipped, rows.values(), strict=True), 5):
        assert (skipped.line, reason in skipped.reason) == (line, True)


def test_unusable_items_have_their_lines():
    text = '[\n{"m": 8, "n": 8, "k": 8, "name": "}{"},\n\n{"m": 8, "n": 8,\n"k": 8, "colour": {}}\n]'
    (in_json,) = read(text, dtype="f16").skipped
    (in_yaml,) = read("- {m: 8, n: 8, k: 8}\n\n- m: 8\n  n: 1:30\n  k: 8\n", dtype="f16").skipped
    assert (in_json.line, in_yaml.line) == (4, 3)
    assert ("unknown field 'colour'" in in_json.reason, "not 1:30" in in_yaml.reason) == (True, True)


def test_a_column_of_remarks_is_passed_over_aloud():
    assert "'owner'" in read("m,n,k,owner\n8,8,8,search\n", dtype="f16").notes[0]


BOMB = "a0: &a0 [x, x, x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}, *a{i}]\n" for i in range(30))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b" \n", "is empty"),
        (b"8,8,8\n", "no known format"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (b"m,n,k\n8,8,8\n", "dtype: the file does not say"),
        (b"n,k,dtype\n8,8,f16\n", "m: the file does not say"),
        (b"m,n,k,tran_b\n8,8,8,1\n", "unknown column 'tran_b'"),
        (b"m,n,k,K\n8,8,8,9\n", "two columns"),
        (b'm,n,k,name\n8,8,8,"up\n9,9,9,down\n', "line 2"),
        (b'[{"m": 8,\n"n" 8}]', "line 2, column 5"),
        (b'[{"m": 8, "m": 9}]', "given twice"),
        (b"- m: 8\n  m: 9\n", "given twice"),
        (b"- m: 8\n n: [", "bad YAML"),
        (b'{"dtype": "f16", "problems": []}', "beside the problems"),
        (b'{"hello": 1}', "neither a list"),
        pytest.param(b'{"a":' * 100_000, "too deeply", id="deep JSON"),
        pytest.param(b"a: " + b"[" * 40 + b"]" * 40, "32 deep", id="deep YAML"),
        pytest.param(BOMB.encode(), "2,000,000 values", id="aliases"),
    ],
)
def test_an_unusable_file_is_refused(data, message):
    with pytest.raises(Refusal, match=message):
        import_bytes(data, "file")


def test_limits(tmp_path, monkeypatch):
    with (tmp_path / "big.log").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(Refusal, match="limit of 64 MiB"):
        import_path(tmp_path / "big.log")
    monkeypatch.setattr(collector, "MAX_ENTRIES", 2)
    assert len(read(CLEAN.replace("true,2", "true,3")).entries) == 2
    with pytest.raises(Refusal, match="more than 2 different problems"):
        read(CLEAN + "1,1,1,f16,0,1\n")


def test_model_options_are_refused_for_a_list():
    with pytest.raises(Refusal, match="tensor_parallel"):
        read(CLEAN, tensor_parallel=2)
