"""What the two databases must do alike, and moving between them."""

import gzip
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.operations import Operations
from sqlalchemy import insert, select, update
from sqlalchemy.exc import IntegrityError

from tests.service.records import H100, PROBLEM, covered, covering, ended, trial, winner
from tests.service.storing import join, store, submit
from tests.services import run
from tiletune.client.catalogue_wire import WithdrawalRequest
from tiletune.client.errors import Conflict
from tiletune.client.wire import Role
from tiletune.client.worker_wire import Ending, Report
from tiletune.kernels.errors import Refusal, TiletuneError
from tiletune.service import archive, catalogue, jobs, leases, tables, tokens, withdrawing
from tiletune.service.database import Database


def test_the_migrations_build_the_schema(db):
    assert compare_metadata(MigrationContext.configure(db), tables.metadata) == []


def test_foreign_keys_are_enforced(database):
    with pytest.raises(IntegrityError), database.writing() as connection:
        connection.execute(insert(tables.trials), {"task_id": 9, "number": 0, "outcome": "", "trial_json": ""})


def test_a_database_from_a_newer_version_is_refused(database, location):
    with database.writing() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = 'future'")
    with pytest.raises(TiletuneError, match="newer tiletune"):
        Database(location)


def test_a_bad_url_is_refused_without_showing_its_password():
    with pytest.raises(Refusal, match="postgresql://") as refusal:
        Database("mysql://user:secret@127.0.0.1/name")
    assert "secret" not in str(refusal.value)


def test_processes_that_start_together_lose_no_write(location):
    def increment(_):
        database = Database(location)  # its own, as another process would have
        for _ in range(25):
            with database.writing() as connection:
                if (count := connection.scalar(select(tables.jobs.c.settled_trials))) is None:
                    submit(connection)
                connection.execute(update(tables.jobs).values(settled_trials=(count or 0) + 1))
        with database.reading() as connection:
            return connection.scalar(select(tables.jobs.c.settled_trials))

    with ThreadPoolExecutor(4) as threads:
        assert max(threads.map(increment, range(4))) == 100


def test_one_of_many_claims_wins(database, location):
    with database.writing() as connection:
        submit(connection)
        for name in "abcd":
            join(connection, name)

    def claim(name, own):
        try:
            with own.writing() as connection:
                return leases.grant(connection, 1, name, 60)
        except Conflict:
            return 0

    with ThreadPoolExecutor(4) as threads:
        assert sorted(threads.map(claim, "abcd", [Database(location) for _ in range(4)])) == [0, 0, 0, 1]


def test_a_lease_that_is_being_renewed_is_not_taken_back(database, location):
    with database.writing() as connection:
        submit(connection)
        join(connection, "worker")
        leases.grant(connection, 1, "worker", -1)

    def sweep(own):
        with own.writing() as connection:
            return leases.expire(connection)

    other = Database(location)
    with ThreadPoolExecutor(1) as threads:
        with database.renewing() as connection:
            leases.accept(connection, 1, Report(epoch=1, trials=[trial(0)]), 60)
            expired = threads.submit(sweep, other)
            time.sleep(0.2)  # to let the sweep reach the lock; it must give the same if it does not
        assert expired.result() == 0


def test_altering_a_table_keeps_the_rows_that_refer_to_it(database):
    with database.writing() as connection:
        job_id = submit(connection)
    with database.migrating() as connection:
        operations = Operations(MigrationContext.configure(connection))
        with operations.batch_alter_table("jobs") as batch:
            batch.alter_column("priority", nullable=True)
    with database.reading() as connection:
        assert len(jobs.describe(connection, job_id).tasks) == 1


def test_large_numbers_time_zones_and_odd_text_come_back(db):
    huge = PROBLEM.resized(m=1 << 24, n=1 << 24, k=1 << 24)
    store(db, huge, time_us=1e-3, vendor_time_us=1e300)
    assert catalogue.best_of(db, huge, H100).created_at.utcoffset().total_seconds() == 0
    job_id = submit(db)
    join(db, "worker")
    leases.accept(db, 1, Report(epoch=leases.grant(db, 1, "worker", 60), ending=Ending(message="a\0b µs")), 60)
    job = jobs.describe(db, job_id)
    assert (job.tasks[0].message, job.finished_at.utcoffset().total_seconds()) == ("a\ufffdb µs", 0)
    for number in float("inf"), float("nan"):
        with pytest.raises(ValueError, match="finite"):
            trial(0, time_us=number)


def fill(database):
    with database.writing() as connection:
        submit(connection, PROBLEM, dict(PROBLEM) | {"m": "1..8"})
        join(connection, "worker", H100)
        leases.accept(connection, 1, Report(epoch=leases.grant(connection, 1, "worker", 60), trials=[trial(0)]), 60)
        leases.accept(connection, 1, ended(1, winner(time_us=0.1 + 0.2, binary=bytes(range(256)))), 60)
        leases.accept(connection, 2, covered(leases.grant(connection, 2, "worker", 60), covering("1..8")), 60)
        withdrawing.withdraw(connection, store(connection, PROBLEM.resized(m=9)), WithdrawalRequest(reason="é\n"), "me")
        tokens.create(connection, "ci", Role.READ)


def contents(database):
    with database.reading() as connection:
        kept = [table for table in tables.metadata.sorted_tables if table is not tables.workers]
        return {table.name: set(map(tuple, connection.execute(select(table)))) for table in kept}


def test_a_database_moves_to_postgresql_and_back_whole(home, tmp_path, postgres):
    source, url, file = Database(home / "tiletune.db"), postgres.new_database(), tmp_path / "backup.gz"
    fill(source)
    assert all(contents(source).values())
    assert run("db", "export", file).returncode == 0
    assert file.stat().st_mode & 0o077 == 0
    assert "1 jobs, 1 trials, 3 kernels, 1 tokens" in run("db", "import", file, "--database", url).stdout
    moved, back = Database(url), Database(tmp_path / "back.db")
    archive.export(moved, file)
    archive.restore(back, file)
    assert contents(source) == contents(moved) == contents(back)
    with moved.writing() as connection:  # new rows do not collide with the imported ones
        submit(connection)
        assert store(connection, PROBLEM.resized(m=10)) == 4


def test_an_export_replaces_nothing_and_invents_nothing(tmp_path):
    (tmp_path / "taken").write_text("mine")
    for name, reason in ("taken", "--force"), ("new", "there is no database"):
        result = run("db", "export", tmp_path / name)
        assert (result.returncode, reason in result.stderr) == (2, True)
    assert [path.name for path in tmp_path.iterdir()] == ["taken"]


def test_a_bad_import_changes_nothing(database, tmp_path):
    source, file = Database(tmp_path / "source.db"), tmp_path / "backup.gz"
    fill(source)
    archive.export(source, file)
    whole = file.read_bytes()
    lines = gzip.decompress(whole).splitlines(keepends=True)
    for damaged in whole[:-20], b"text", gzip.compress(b"".join(lines[:-1])), gzip.compress(b"[]"):
        file.write_bytes(damaged)
        with pytest.raises(Refusal, match="not a whole file"):
            archive.restore(database, file)
    file.write_bytes(gzip.compress(b"".join([lines[0].replace(b"0001", b"future"), *lines[1:]])))
    with pytest.raises(TiletuneError, match="newer tiletune"):
        archive.restore(database, file)
    assert not any(contents(database).values())
    file.write_bytes(whole)
    archive.restore(database, file)
    with pytest.raises(Refusal, match="already has jobs"):
        archive.restore(database, file)
    assert contents(database) == contents(source)
