"""Private PostgreSQL and Redis servers on loopback, which a test may kill and start again."""

import contextlib
import os
import pwd
import shutil
import socket
import subprocess
import tempfile
import uuid

import psutil
import psycopg
import redis

from tests.services import eventually
from tests.tools import program


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Server:
    process = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.kill()

    def start(self):
        self.process = self.spawn()
        eventually(lambda: self.process.poll() is not None or self.answers())
        assert self.process.poll() is None, f"{self.process.args[0]} did not start"

    def kill(self):
        """kill -9 of it and of every process that it started."""
        if self.process and self.process.poll() is None:
            parent = psutil.Process(self.process.pid)
            parent.suspend()
            family = [*parent.children(recursive=True), parent]
            for process in family:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            self.process.wait()
            eventually(lambda: all(map(gone, family)))


class Redis(Server):
    """With no persistence."""

    def __init__(self, password=""):
        self.port, self.password = free_port(), password
        self.url = f"redis://{password and f':{password}@'}127.0.0.1:{self.port}/0"

    def spawn(self):
        options = ["--bind", "127.0.0.1", "--port", str(self.port), "--save", "", "--requirepass", self.password]
        return subprocess.Popen([program("redis-server"), *options], stdout=subprocess.DEVNULL)

    def answers(self):
        with contextlib.suppress(redis.ConnectionError), redis.Redis.from_url(self.url) as client:
            return client.ping()
        return False


class Postgres(Server):
    def __init__(self):
        initdb, self.port = program("initdb"), free_port()
        # It refuses to run as root, and another user cannot enter pytest's folders.
        self.folder = tempfile.mkdtemp(prefix="tiletune-postgres-")
        self.as_user = {"cwd": self.folder, "stdout": subprocess.DEVNULL}
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
            self.as_user |= {"user": nobody.pw_uid, "group": nobody.pw_gid}
        options = ["--username=tiletune", "--auth=trust", "--no-sync", "--encoding=UTF8", "--locale=C"]
        subprocess.run([initdb, *options, self.folder], check=True, **self.as_user)

    def __exit__(self, *exception):
        if self.process.poll() is None:
            self.process.send_signal(3)  # an immediate shutdown, which still frees its shared memory
            self.process.wait()
        shutil.rmtree(self.folder)

    def spawn(self):
        options = ["-D", self.folder, "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        return subprocess.Popen([program("postgres"), *options], stderr=subprocess.DEVNULL, **self.as_user)

    def url(self, name):
        return f"postgresql://tiletune@127.0.0.1:{self.port}/{name}"

    def answers(self):
        with contextlib.suppress(psycopg.OperationalError), psycopg.connect(self.url("postgres")):
            return True
        return False

    def new_database(self):
        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)
