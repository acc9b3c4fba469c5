import runpy
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_table_of_intrinsics_is_current():
    tabulate = runpy.run_path(str(ROOT / "docs/tabulate_intrinsics.py"))
    assert tabulate["updated_page"]() == tabulate["PAGE"].read_text(), "run docs/tabulate_intrinsics.py"
