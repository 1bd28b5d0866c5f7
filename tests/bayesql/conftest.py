import os
import shutil
import socket
import subprocess
import tempfile
import warnings
from pathlib import Path

import psycopg
import pytest

from bayesql.cli.main import main


@pytest.fixture
def call_cli(capfd, monkeypatch, tmp_path):
    """Like support.run_cli, but in this process and in tmp_path, which saves the start-up time."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(warnings, "showwarning", warnings.showwarning)

    def call(*arguments):
        exit_code = main([str(argument) for argument in arguments])
        return subprocess.CompletedProcess(arguments, exit_code, *capfd.readouterr())

    return call


@pytest.fixture(scope="session")
def postgres():
    """A connection to a temporary server on the loopback interface."""
    installed = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    if not installed:
        pytest.skip("PostgreSQL is not installed (Debian: apt-get install postgresql)")
    user = "postgres" if os.geteuid() == 0 else None  # PostgreSQL does not run as root
    with tempfile.TemporaryDirectory() as directory:
        if user:
            shutil.chown(directory, user)

        def run_program(program, *arguments):
            command = [installed[-1].with_name(program), "-D", f"{directory}/data", *arguments]
            subprocess.run(command, user=user, cwd=directory, check=True, capture_output=True)

        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        password = Path(directory, "password")
        password.write_text(os.urandom(16).hex())
        run_program(
            "initdb", "-U", "tester", "-A", "password", f"--pwfile={password}", "-E", "UTF8", "--locale=C", "--no-sync"
        )
        options = f"-p {port} -c listen_addresses=127.0.0.1 -c unix_socket_directories='' -c fsync=off"
        run_program("pg_ctl", "-l", f"{directory}/log", "-o", options, "--wait", "start")
        try:
            login = {"user": "tester", "password": password.read_text(), "dbname": "postgres"}
            with psycopg.connect(host="127.0.0.1", port=port, cursor_factory=psycopg.RawCursor, **login) as con:
                yield con
        finally:
            run_program("pg_ctl", "-m", "immediate", "--wait", "stop")
