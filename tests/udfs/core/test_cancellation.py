import signal
import threading
import time

import duckdb
import pytest

from bayesql.runner import run_interruptibly
from bayesql.udfs.core.threads import map_in_parallel


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_stops_a_kernel_between_its_tasks_and_does_not_affect_the_next(threads):
    done = []

    def run_task(number):
        if number == 5:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.01)
        done.append(number)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            run_interruptibly(duckdb.connect(), lambda: map_in_parallel(run_task, range(2000), threads))
    finally:
        signal.signal(signal.SIGINT, previous)

    assert len(done) < 2000
    assert map_in_parallel(abs, [-1, -2], threads) == [1, 2]
