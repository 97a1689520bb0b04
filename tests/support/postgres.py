"""A real PostgreSQL of the tests' own, on loopback."""

import contextlib
import glob
import os
import shutil
import socket
import subprocess
import tempfile
import time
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

    @contextlib.contextmanager
    def pooled(self, url, servers):
        """That database's URL behind a PgBouncer in transaction mode, with so many server connections."""
        program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
        assert program, "Install PgBouncer."
        port = free_port()
        (self._folder / "users").write_text(f'"team" "{PASSWORD}"\n')
        (self._folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = plain\nauth_file = users\npool_mode = transaction\nserver_round_robin = 1\n"
            f"default_pool_size = {servers}\n"
        )
        with subprocess.Popen([program, "-q", "pgbouncer.ini"], cwd=self._folder, **self._as) as pooler:
            try:
                while not _is_listening(port):
                    assert pooler.poll() is None, "PgBouncer did not start."
                    time.sleep(0.02)
                yield url.replace(f":{self.port}/", f":{port}/")
            finally:
                pooler.kill()

    def _run(self, program, *arguments):
        subprocess.run(
            [self._bin / program, *arguments],
            cwd=self._folder,
            check=True,
            stdout=subprocess.DEVNULL,
            **self._as,
        )


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def sql(url, statement):
    import psycopg

    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None
