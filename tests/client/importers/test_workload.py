import pytest
from pydantic import ValidationError

from tiletune import Entry, MRange, Problem


@pytest.mark.parametrize(
    ("given", "shortest"),
    [
        (4096, "4096"),
        ("1..8192", "1..8192"),
        (" 256, 1,16,16 ", "1,16,256"),
        ("1..8,4..20,21,64", "1..21,64"),
        ([3, 1, 2, "8..9"], "1..3,8,9"),
        (range(1, 65), "1..64"),
        ("7..7", "7"),
    ],
)
def test_a_range_prints_in_its_shortest_form(given, shortest):
    m = MRange.parse(given)
    assert str(m) == shortest
    assert m == MRange.model_validate(given) == MRange.model_validate_json(m.model_dump_json()) == MRange(spans=m.spans)


def test_a_range_knows_its_values():
    m = MRange.parse("2..4,8,10..11")
    assert [value for value in range(14) if value in m] == [2, 3, 4, 8, 10, 11]
    assert (m.smallest, m.largest) == (2, 11)


@pytest.mark.parametrize(
    "given", ["", "0", "-1", "8..1", "1..", "1-8", "4,096", "1.5", "1..99999999", [], True, None, range(1, 9999, 2)]
)
def test_bad_ranges_are_refused(given):
    with pytest.raises(ValidationError):
        MRange.model_validate(given)


def test_an_entry_stands_at_the_end_of_its_range():
    entry = Entry.from_flat({"m": "1..64", "n": 8, "k": 16, "dtype": "half", "count": 3, "names": ["up"]})
    assert (entry.problem.m, entry.flat()["m"], str(entry)) == (64, "1..64", "1..64x8x16 f16")
    assert entry == Entry.from_flat(entry.flat()) == Entry.model_validate_json(entry.model_dump_json())
    problem = Problem(m=8, n=8, k=8, dtype="f16")
    assert Entry(problem=problem, m_range=8) == Entry(problem=problem)
    with pytest.raises(ValidationError, match="largest of its range"):
        Entry(problem=problem, m_range="1..64")
