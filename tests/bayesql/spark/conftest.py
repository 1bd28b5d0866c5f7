import os
import shutil

import pytest

# Jobs this small end before the optimising compiler repays its cost. Without that compiler the JVM would keep only
# 48 MB of code, and recompile much of it.
JVM_OPTIONS = "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=240m -XX:+UseSerialGC"
SETTINGS = {
    "spark.driver.extraJavaOptions": JVM_OPTIONS,
    "spark.executor.extraJavaOptions": JVM_OPTIONS,
    "spark.executor.memory": "768m",
    "spark.sql.shuffle.partitions": "2",
    "spark.sql.adaptive.coalescePartitions.enabled": "false",  # or every shuffle would have one partition
    "spark.default.parallelism": "2",
}


@pytest.fixture(scope="module")
def spark(request, tmp_path_factory):
    """A session on the module's SPARK_MASTER. Executor processes are costly, so the default has none."""
    if not (os.environ.get("JAVA_HOME") or shutil.which("java")):
        pytest.skip("the Spark tests need Java 17 or later")
    from tests.spark_cluster import start_spark

    master = getattr(request.module, "SPARK_MASTER", "local[2]")
    with start_spark(tmp_path_factory.mktemp("spark"), master, **SETTINGS) as session:
        yield session
