"""A real PostgreSQL of the tests' own, on loopback."""

import glob
import os
import shutil
import socket
import subprocess
import tempfile
from itertools import count
from pathlib import Path

PASSWORD = "test-password"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Postgres:
    def __enter__(self):
        search = os.pathsep.join([*glob.glob("/usr/lib/postgresql/*/bin"), os.environ["PATH"]])
        initdb = shutil.which("initdb", path=search)
        assert initdb, "Install PostgreSQL."
        self._bin, self._folder = Path(initdb).parent, Path(tempfile.mkdtemp())
        self._as = {"user": "nobody"} if os.geteuid() == 0 else {}  # It refuses to run as root.
        self._names, self.port = count(), free_port()
        (self._folder / "password").write_text(PASSWORD)
        if self._as:
            shutil.chown(self._folder, "nobody")
        self._run(
            "initdb",
            "-D",
            "data",
            "-U",
            "team",
            "--no-sync",
            "-A",
            "password",
            "--pwfile",
            "password",
            "-E",
            "UTF8",
        )
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    def start(self):
        options = (
            f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories= -c shared_buffers=32MB"
        )
        self._run("pg_ctl", "start", "-D", "data", "-l", "log", "-o", options)

    def stop(self):
        """As a crash would."""
        if (self._folder / "data/postmaster.pid").exists():
            self._run("pg_ctl", "stop", "-D", "data", "-m", "immediate")

    def url(self, database):
        return f"postgresql://team:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        sql(self.url("postgres"), f"CREATE DATABASE {(name := f'test{next(self._names)}')}")
        return self.url(name)

    def _run(self, program, *arguments):
        subprocess.run(
            [self._bin / program, *arguments],
            cwd=self._folder,
            check=True,
            stdout=subprocess.DEVNULL,
            **self._as,
        )


def sql(url, statement):
    import psycopg

    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None
