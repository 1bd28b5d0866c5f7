import os
import time

import pexpect
import pyte
import pytest

from support import SCRIPTS, dump_database, run_cli

pytestmark = pytest.mark.slow


class Terminal:
    """The shell in a pseudo-terminal, with an emulator to read its screen."""

    def __init__(self, database):
        self.screen = pyte.Screen(120, 200)
        self.stream = pyte.ByteStream(self.screen)
        environment = os.environ | {"HOME": str(database.parent), "TERM": "xterm", "NO_COLOR": ""}
        self.process = pexpect.spawn(
            str(SCRIPTS / "bayesql"), ["shell", str(database)], env=environment, dimensions=(200, 120)
        )
        self.screen.write_process_input = self.process.send
        self.wait_for_prompt(1)

    @property
    def text(self):
        return "\n".join(line.rstrip() for line in self.screen.display)

    def wait_for(self, text, count=1):
        deadline = time.monotonic() + 60
        while self.text.count(text) < count:
            assert time.monotonic() < deadline, f"no {text!r} in:\n{self.text.strip()}"
            try:
                self.stream.feed(self.process.read_nonblocking(65536, timeout=0.2))
            except pexpect.TIMEOUT:
                continue

    def wait_for_prompt(self, count):
        self.wait_for("bayesql>", count)

    def enter(self, keys):
        prompts = self.text.count("bayesql>")
        self.process.send(keys + "\r")
        self.wait_for_prompt(prompts + 1)

    def exit_shell(self):
        self.process.sendeof()
        self.process.expect(pexpect.EOF)
        return self.process.wait()


@pytest.fixture
def terminal(database_file):
    terminal = Terminal(database_file)
    yield terminal
    terminal.process.close(force=True)


def test_multi_line_entry_highlighting_and_history(terminal, database_file):
    terminal.enter("SELECT blb_mean(i).estimate AS mean, 'a;\rb' AS text\rFROM range(10) t(i);")

    assert "...> FROM range(10)" in terminal.text and "│    4.5 │" in terminal.text
    keyword, name = terminal.screen.buffer[1][len("bayesql> ")], terminal.screen.buffer[1][len("bayesql> SELECT ")]
    assert keyword.fg != name.fg
    assert terminal.exit_shell() == 0

    second_terminal = Terminal(database_file)
    second_terminal.process.send("\x1b[A")
    second_terminal.wait_for("FROM range(10)")
    second_terminal.enter("")
    assert "│    4.5 │" in second_terminal.text
    assert second_terminal.exit_shell() == 0
    assert (database_file.parent / ".bayesql_history").stat().st_mode & 0o077 == 0


def test_tab_completes_functions_and_tables(terminal):
    terminal.enter("CREATE TABLE zebra_sightings AS SELECT true AS seen;")
    terminal.process.send("SELECT beta_poste\t")
    terminal.wait_for("SELECT beta_posterior")
    terminal.process.send("(seen).alpha AS a FROM zeb\t")
    terminal.wait_for("FROM zebra_sightings")
    terminal.enter(";")

    assert "│    2.0 │" in terminal.text


def test_ctrl_c_and_errors_keep_the_prompt(terminal):
    terminal.process.send("SELECT 'be' || 'gun'; SELECT sum(hash(i)) FROM range(1_000_000_000_000) t(i);\r")
    terminal.wait_for("begun")
    time.sleep(0.3)
    terminal.process.sendintr()
    terminal.wait_for_prompt(2)
    terminal.enter("FROM missing_table;")
    terminal.enter("SELECT 6 * 7;")

    assert "Cancelled." in terminal.text and "Catalog Error" in terminal.text and " 42 │" in terminal.text
    assert "Traceback" not in terminal.text


def test_piped_dot_commands(database_file, tmp_path):
    (tmp_path / "my file.sql").write_text("-- set up\nCREATE TABLE t (\n  x INT\n);\nINSERT INTO t VALUES (5);")
    script = ".read my file.sql\n.tables\n.schema T\n.mode csv\n.timer on\nFROM t;\n.help tokens\n.quit\nDROP TABLE t;"

    lines = run_cli("shell", database_file, input=script, cwd=tmp_path).stdout.splitlines()

    assert lines[:4] == ["t", "CREATE TABLE t(x INTEGER);", "x", "5"]
    assert lines[4].startswith("Run time:") and lines[5] == "tokens(text)"
    assert dump_database(database_file)[0] == {"t": [(5,)]}


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (".tabels", "Did you mean .tables?"),
        (".mode xml", "one of table, csv"),
        (".read a.sql", "a.sql:3: Catalog Error"),
    ],
)
def test_piped_input_stops_at_the_first_error(database_file, tmp_path, script, message):
    (tmp_path / "a.sql").write_text("SELECT 1;\n\nFROM missing_table;\n")

    process = run_cli("shell", database_file, input=f"{script}\nCREATE TABLE t (x INT);", cwd=tmp_path)

    assert process.returncode == 1 and message in process.stderr
    assert dump_database(database_file)[0] == {}
