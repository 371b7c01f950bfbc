"""A real MySQL or MariaDB server in a temporary folder."""

import getpass
import itertools
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import pymysql

from support.waiting import free_port, wait_for

PASSWORD = "p@ss/w:rd#1"


def find_server():
    names = [os.environ.get("DART_TEST_MYSQLD"), "mysqld", "mariadbd"]
    path = f"{os.environ['PATH']}:/usr/sbin"
    return next(filter(None, (shutil.which(name, path=path) for name in names if name)), None)


class MysqlServer:
    def __init__(self, program):
        self.port = free_port()
        self._program = program
        self._numbers = itertools.count()

    def __enter__(self):
        self._home = home = Path(tempfile.mkdtemp())  # short enough for a socket's path
        self._flags = ["--no-defaults", f"--datadir={home}/data", f"--user={getpass.getuser()}"]
        self._flags.append(f"--tmpdir={home}")  # a starting server clears out others' tables there
        if "MariaDB" in subprocess.check_output([self._program, "--version"], text=True):
            prepare = ["mariadb-install-db", *self._flags, "--skip-test-db"]
        else:
            prepare = [self._program, *self._flags, "--initialize-insecure"]
        prepared = subprocess.run(prepare, capture_output=True, text=True, timeout=180)
        assert prepared.returncode == 0, prepared.stdout + prepared.stderr
        (home / "init.sql").write_text(
            f"CREATE USER IF NOT EXISTS dart@'%' IDENTIFIED BY '{PASSWORD}';\n"
            "GRANT ALL ON *.* TO dart@'%';\n"
        )
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._home)

    def start(self):
        home = self._home
        flags = [f"--port={self.port}", "--bind-address=127.0.0.1", f"--socket={home}/socket"]
        flags += [f"--init-file={home}/init.sql", "--loose-mysqlx=0", f"--log-error={home}/log"]
        self._process = subprocess.Popen([self._program, *self._flags, *flags])
        wait_for(self._answers, seconds=90)

    def stop(self):
        self._process.terminate()
        self._process.wait(60)

    @contextmanager
    def suspended(self):
        self._process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self._process.pid, os.WSTOPPED)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)

    def connect(self):
        login = {"host": "127.0.0.1", "port": self.port, "user": "dart", "password": PASSWORD}
        return pymysql.connect(**login, autocommit=True)

    def execute(self, statement):
        with self.connect() as connection, connection.cursor() as cursor:
            cursor.execute(statement)
            return cursor.fetchall()

    def new_url(self):
        name = f"test{next(self._numbers)}"
        self.execute(f"CREATE DATABASE {name} CHARACTER SET latin1")  # dart must not inherit it
        return f"mysql://dart:{quote(PASSWORD, safe='')}@127.0.0.1:{self.port}/{name}"

    def _answers(self):
        assert self._process.poll() is None, (self._home / "log").read_text()
        try:
            return self.execute("SELECT 1")
        except pymysql.OperationalError:
            return False
