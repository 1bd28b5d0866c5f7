"""Lets Ctrl-C reach a kernel in the middle of one long call, which DuckDB cannot interrupt."""

import ctypes

# Non-zero only while the runner is cancelling a statement. It stops the long kernels of every query in the process.
requested = ctypes.c_int64(0)


def check() -> None:
    """Raise InterruptedError if the statement is being cancelled. Compiled code calls vectors.check_cancelled."""
    if requested.value:
        raise InterruptedError("interrupted")
