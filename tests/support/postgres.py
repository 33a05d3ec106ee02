"""A real PostgreSQL server, and a real pgbouncer before it, on free loopback ports."""

import glob
import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import psycopg
from support.temporal import eventually

PASSWORD = "pw-of-the-test-server"


def _programs():
    """Of several installations, the first that has pgvector."""
    folders = [*os.get_exec_path(), *sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True)]
    found = [Path(initdb).resolve().parent for folder in folders if (initdb := shutil.which("initdb", path=folder))]
    if not found:
        raise FileNotFoundError("There is no `initdb` on the path or in /usr/lib/postgresql.")
    return max(found, key=_has_pgvector)


def _has_pgvector(programs):
    shared = [programs.parent / "share", Path("/usr/share/postgresql", programs.parent.name)]
    return any((folder / "extension/vector.control").exists() for folder in shared)


class PostgresServer:
    """With `fsync` off it still survives being killed, though not a crash of the machine."""

    def __init__(self, fsync=False):
        self._bin, self._numbers, self._fsync = _programs(), itertools.count(), fsync
        self._folder = Path(tempfile.mkdtemp(prefix="flock-postgres-"))
        self._as = {"user": "nobody"} if os.getuid() == 0 else {}  # PostgreSQL refuses to run as root.
        self.port = _free_port()
        (self._folder / "password").write_text(PASSWORD)
        if self._as:
            shutil.chown(self._folder, "nobody")
        options = ["-U", "flock", "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8", "--locale=C", "--no-sync"]
        command = [self._bin / "initdb", "data", *options]
        try:
            done = subprocess.run(command, cwd=self._folder, capture_output=True, text=True, **self._as)
            assert done.returncode == 0, done.stderr
        except Exception:
            shutil.rmtree(self._folder)
            raise

    def url(self, database="postgres"):
        return f"postgresql://flock:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        name = f"test_{next(self._numbers)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def drop(self, url):
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")

    def start(self):
        settings = {
            "port": self.port,
            "listen_addresses": "127.0.0.1",
            "unix_socket_directories": "",
            "fsync": self._fsync,
        }
        command = [self._bin / "postgres", "-D", "data", *(f"--{name}={value}" for name, value in settings.items())]
        with (self._folder / "log").open("a") as log:
            self._process = subprocess.Popen(command, cwd=self._folder, stdout=log, stderr=log, **self._as)
        eventually(lambda: self._process.poll() is not None or _answers(self.url()))
        assert self._process.poll() is None, (self._folder / "log").read_text()

    def kill(self):
        server = psutil.Process(self._process.pid)
        server.suspend()
        processes = [*server.children(), server]
        for process in processes:
            process.kill()
        self._process.wait()
        eventually(lambda: not any(map(_is_alive, processes)))

    @contextmanager
    def frozen(self):
        server = psutil.Process(self._process.pid)
        server.suspend()
        children = server.children()
        for child in children:
            with suppress(psutil.NoSuchProcess):
                child.suspend()
        try:
            yield
        finally:
            for process in [*children, server]:
                with suppress(psutil.NoSuchProcess):
                    process.resume()

    @contextmanager
    def stopped(self):
        self.kill()
        try:
            yield
        finally:
            self.start()

    @contextmanager
    def behind_pgbouncer(self):
        """The URL of a pooler in transaction mode."""
        program = shutil.which("pgbouncer", path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))
        if not program:
            raise FileNotFoundError("There is no `pgbouncer` on the path or in /usr/sbin.")
        port = _free_port()
        settings = [
            f"[databases]\n* = host=127.0.0.1 port={self.port}",
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =",
            "auth_type = scram-sha-256\nauth_file = users\npool_mode = transaction\nserver_login_retry = 1\n",
        ]
        (self._folder / "pgbouncer.ini").write_text("\n".join(settings))
        (self._folder / "users").write_text(f'"flock" "{PASSWORD}"\n')
        url = self.url().replace(f":{self.port}/", f":{port}/")
        with subprocess.Popen([program, "--quiet", "pgbouncer.ini"], cwd=self._folder, **self._as) as pooler:
            try:
                eventually(lambda: pooler.poll() is not None or _answers(url))
                assert pooler.poll() is None, "pgbouncer did not start."
                yield url
            finally:
                pooler.kill()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        if self._process.poll() is None:
            self._process.send_signal(3)  # Its immediate shutdown, which also frees its shared memory.
            self._process.wait()
        shutil.rmtree(self._folder)


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def _answers(url):
    try:
        psycopg.connect(url, connect_timeout=2).close()
    except psycopg.OperationalError:
        return False
    return True


def _is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
