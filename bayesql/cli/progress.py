"""Shows a status line on the terminal while a statement runs."""

import shutil
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from duckdb import DuckDBPyConnection

_CLEAR_LINE = "\r\x1b[K"
_UPDATE_INTERVAL_SECONDS = 0.2


@contextmanager
def show_progress(con: DuckDBPyConnection, label: str) -> Iterator[None]:
    """Show `label`, the elapsed time and the progress of the query on `con`, if standard error is a terminal."""
    # DuckDB's own bar would print among the results.
    con.execute(f"SET enable_progress_bar = {sys.stderr.isatty()}; SET enable_progress_bar_print = false")
    if not sys.stderr.isatty():
        yield
        return
    start = time.monotonic()
    finished = threading.Event()

    def update_status() -> None:
        while True:
            percent = con.query_progress()
            status = f"{label}  {time.monotonic() - start:.0f} s" + (f"  {percent:.0f}%" if percent > 0 else "")
            print(_CLEAR_LINE + status[1 - shutil.get_terminal_size().columns :], end="", file=sys.stderr, flush=True)
            if finished.wait(_UPDATE_INTERVAL_SECONDS):
                return

    thread = threading.Thread(target=update_status, daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()
        print(_CLEAR_LINE, end="", file=sys.stderr, flush=True)
