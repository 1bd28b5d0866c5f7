"""Spark on this machine, for the tests and the benchmark, and its metrics for a piece of work."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch
from uuid import uuid4

import pyspark
from pyspark.sql import SparkSession


@contextmanager
def start_spark(directory: Path, master: str, **settings: str) -> Iterator[SparkSession]:
    """Yield a session that listens on loopback only, and keeps its files in `directory`.

    Args:
        master: local[THREADS], or local-cluster[EXECUTORS,CORES,MEGABYTES] for executors in processes of their own.
    """
    environment = {
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_LOCAL_HOSTNAME": "localhost",
        "SPARK_HOME": str(Path(pyspark.__file__).parent),
        "SPARK_SCALA_VERSION": "2.13",
        "PYSPARK_PYTHON": sys.executable,
    }
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.local.dir": str(directory),
        "spark.master.rest.enabled": "false",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "OFF",
        "spark.sql.shuffle.partitions": "4",
        "spark.sql.warehouse.dir": str(directory / "warehouse"),
    } | settings
    with (
        patch.dict(os.environ, environment),
        SparkSession.builder.master(master).config(map=settings).getOrCreate() as spark,
    ):
        yield spark


@dataclass(frozen=True)
class Traffic:
    shuffled_bytes: int
    collected_bytes: int  # task results, which include a few kB of metrics for each task


def measure_traffic(spark: SparkSession, work: Callable[[], object]) -> Traffic:
    """Call `work`, and return what its jobs moved, according to the store behind Spark's web UI."""
    context = spark.sparkContext
    group = uuid4().hex
    context.setJobGroup(group, group)
    work()
    context.setLocalProperty("spark.jobGroup.id", None)
    scala_context = context._jsc.sc()
    scala_context.listenerBus().waitUntilEmpty()
    tracker = context.statusTracker()
    stage_ids = {stage for job in tracker.getJobIdsForGroup(group) for stage in tracker.getJobInfo(job).stageIds}
    stages = [scala_context.statusStore().lastStageAttempt(stage) for stage in stage_ids]
    return Traffic(sum(stage.shuffleWriteBytes() for stage in stages), sum(stage.resultSize() for stage in stages))
