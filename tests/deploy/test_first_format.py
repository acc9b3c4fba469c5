"""Files that the first release wrote, which every later one must open whole. Never make them again.

They come from two emulated jobs, a revoked token and a withdrawal, and then `lock`, `fetch` and `db export`.
"""

import gzip
import shutil
from pathlib import Path

import pytest

import tiletune
from tiletune.client.bundle import Bundle
from tiletune.client.lock import Lock
from tiletune.client.settings import Settings
from tiletune.embedded import stored_data
from tiletune.service import archive, tokens
from tiletune.service.database import Database

DATA = Path(__file__).parents[1] / "data" / "format_1"
RANGE = {"m": "1..40", "n": 136, "k": 64, "dtype": "bf16", "trans_b": True}


@pytest.mark.parametrize("file", ["tiletune.db.gz", "export.jsonl.gz"])
def test_the_database_the_lock_and_the_manifest_open_whole(file, home, tmp_path):
    home.mkdir()
    if file == "tiletune.db.gz":
        (home / "tiletune.db").write_bytes(gzip.decompress((DATA / file).read_bytes()))
    else:
        archive.restore(Database(home / "tiletune.db"), DATA / file)
    with Database(home / "tiletune.db").reading() as connection:
        assert [(token.name, bool(token.revoked_at)) for token in tokens.listed(connection)] == [("ci", True)]

    lock = Lock.read(DATA / "tiletune.lock")
    with stored_data(Settings()) as client:
        single, ranged = (client.job(job.id) for job in client.jobs())
        assert [len(list(client.trials(job.id))) for job in (single, ranged)] == [2, 1]
        assert client.kernel(single.results[0].id).withdrawal.reason == "kept as an example"
        assert [change.cause for change in client.history(single.tasks[0].problem, "a100")] == ["withdrawal", "first"]
        (table,) = client.tables()
        assert ([table], str(table.m_range), len(table.checks)) == (ranged.tables, "1..40", 5)
        assert client.best(RANGE | {"m": 7}, "a100", allow_emulated=True).table_id == table.id
        assert client.submit(RANGE, target="a100").results == ranged.results == list(client.kernels())
        fetched = Bundle.download(client, lock)

    fetched.write(tmp_path / "bundle")
    (tmp_path / "bundle" / "manifest.json").unlink()
    shutil.copy(DATA / "manifest.json", tmp_path / "bundle")
    assert Bundle.read(tmp_path / "bundle").manifest == fetched.manifest
    (tuned,) = tiletune.load(tmp_path / "bundle").tuned
    assert (tuned.record, str(tuned.serves), tuned.program.binary[:4]) == (ranged.results[0], "1..40", b"\x7fELF")
