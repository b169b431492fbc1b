"""The one place a session is made, and the ways in which the two engines differ."""

from __future__ import annotations

import atexit
import os
import pickle
import re
import shutil
import signal
import socket
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from emdi.errors import InputError, first_line, require

if TYPE_CHECKING:
    import pyarrow as pa
    from pyspark.sql import DataFrame, SparkSession

_SPARK_SETTINGS = {
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
    "spark.sql.execution.arrow.maxRecordsPerBatch": "131072",
}
_LOCAL_SPARK_SETTINGS = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.authenticate": "true",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.sql.shuffle.partitions": str(2 * (os.cpu_count() or 1)),
}
_SAIL_SETTINGS = {
    "RUST_LOG": "off",
    # gRPC's handlers for a fork can kill the child, and PySpark forks to start Java.
    "GRPC_ENABLE_FORK_SUPPORT": "0",
    # An idle session would end after 15 minutes, in the middle of a notebook.
    "SAIL_SPARK__SESSION_TIMEOUT_SECS": str(365 * 86_400),
    # Python tasks hand over far larger batches than Sail's default of 8,192 rows.
    "SAIL_EXECUTION__BATCH_SIZE": "65536",
}
SEDONA_PACKAGE = "org.apache.sedona:sedona-spark-shaded-4.1_2.13:1.9.1"
_CONNECT_FLAG = "SPARK_CONNECT_MODE_ENABLED"

# PySpark warns of pandas 3 on each call, but EMDI hands it Arrow only.
warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas", FutureWarning)

_lock = threading.Lock()
_embedded: SparkSession | None = None
_started_by_emdi: list[SparkSession] = []


def session(engine: str | None = None, master: str | None = None, spark: SparkSession | None = None) -> SparkSession:
    """Return the session to work in: the caller's if there is one, else the named engine's, else the embedded one."""
    if engine not in (None, "embedded", "spark"):
        raise InputError(f"There is no engine {engine!r}. Use --engine embedded or --engine spark.")
    if master and engine == "embedded":
        raise InputError("--master names an Apache Spark cluster. Use it with --engine spark.")
    with _lock:
        if spark is None and (engine == "spark" or master or (engine is None and under_spark_submit())):
            spark = _apache_spark(master)
        elif spark is None and engine is None:
            spark = _callers_session()
        return activate(spark or _sail())


def apache_spark(master: str | None, settings: Mapping[str, str], spark: SparkSession | None = None) -> SparkSession:
    """Return the caller's session, or Apache Spark. The settings count only if it has yet to start."""
    with _lock:
        return activate(spark or _callers_session() or _apache_spark(master, settings))


def sedona_session(master: str | None, spark: SparkSession | None = None) -> SparkSession:
    """Return an Apache Spark session with Sedona's functions. Spark fetches the jar when it starts."""
    sedona = require("sedona.spark", "sedona")
    spark = apache_spark(master, {"spark.jars.packages": SEDONA_PACKAGE}, spark)
    if not spark.catalog.functionExists("ST_GeomFromWKT"):
        try:
            sedona.SedonaContext.create(spark)
        except TypeError as error:  # how Py4J reports a class that is not there
            raise InputError(f"This Spark session has no Sedona. Start it with --packages {SEDONA_PACKAGE}.") from error
    return spark


def activate(spark: SparkSession) -> SparkSession:
    """Make `pyspark.sql.functions` build columns for this session. PySpark decides that by a process-wide flag."""
    if _is_connect(spark):
        os.environ[_CONNECT_FLAG] = "1"
    else:
        os.environ.pop(_CONNECT_FLAG, None)
    return spark


def is_embedded(spark: SparkSession) -> bool:
    return spark is _embedded


def is_local(spark: SparkSession) -> bool:
    """Say whether the tasks run on this machine, and so see its files."""
    master = "local" if is_embedded(spark) else spark.conf.get("spark.master", "") or ""
    return re.fullmatch(r"local(\[.*\])?", master) is not None


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_items(
    spark: SparkSession, count: int, work: Callable[[int], Iterator[pa.RecordBatch]], schema: pa.Schema
) -> DataFrame:
    """Return the rows that `work` yields for each of the items 0 to `count` - 1, spread over the engine's tasks."""

    def task(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            for item in batch.column(0).to_pylist():
                yield from work(item)

    # Sail starts all partitions at once, so more partitions than cores would only cost memory.
    partitions = min(count, cores()) if is_local(spark) else count
    return map_batches(spark.range(0, count, 1, max(partitions, 1)), task, schema)


def map_batches(
    frame: DataFrame, work: Callable[[Iterator[pa.RecordBatch]], Iterator[pa.RecordBatch]], schema: pa.Schema
) -> DataFrame:
    """`mapInArrow`, with an Arrow schema, and with messages for the user marked so that `collect` finds them."""

    def task(batches: Any) -> Iterator[pa.RecordBatch]:
        try:
            yield from work(iter(batches))
        except InputError as error:
            raise RuntimeError(f"emdi-input-error:{str(error).encode().hex()}") from None

    return frame.mapInArrow(task, _spark_schema(schema))


def collect(frame: DataFrame) -> pa.Table:
    """Run a query. Arrow keeps instants as they are, where `collect()` would shift them by the local zone."""
    try:
        return frame.toArrow()
    except Exception as error:
        if marked := re.search(r"emdi-input-error:([0-9a-f]+)", str(error)):
            raise InputError(bytes.fromhex(marked[1]).decode()) from None
        raise


def result_schema() -> pa.Schema:
    import pyarrow as pa

    return pa.schema([("result", pa.binary())])


def as_result(value: object) -> pa.RecordBatch:
    """Wrap a task's small result as a row of `result_schema`."""
    import pyarrow as pa

    return pa.record_batch([[pickle.dumps(value)]], schema=result_schema())


def results(frame: DataFrame) -> list[Any]:
    return [pickle.loads(value) for value in collect(frame).column(0).to_pylist()]


def run_items(spark: SparkSession, count: int, work: Callable[[int], Any]) -> list[Any]:
    """Run `work` for each item on the engine, and return the results in no set order."""
    return results(map_items(spark, count, lambda item: iter([as_result(work(item))]), result_schema()))


def from_arrow(spark: SparkSession, table: pa.Table) -> DataFrame:
    return spark.createDataFrame(table, None if len(table) else _spark_schema(table.schema))


def read_parquet(spark: SparkSession, files: list[str], schema: pa.Schema) -> DataFrame:
    """Read local files by name. Sail would take a missing folder for no rows, and a cluster a bare path for HDFS."""
    return spark.read.schema(_spark_schema(schema)).parquet(*(f"file://{file}" for file in files))


def _spark_schema(schema: pa.Schema) -> Any:
    from pyspark.sql.pandas.types import from_arrow_schema

    return from_arrow_schema(schema, prefer_timestamp_ntz=True)


def quoted(name: str) -> str:
    """Spell any column name so that Spark SQL takes it as a name."""
    return "`" + name.replace("`", "``") + "`"


def with_lookup(large: DataFrame, small: DataFrame, on: str | list[str]) -> DataFrame:
    """Left join a small table. Written as a right join because Sail builds its hash table on the first side."""
    return small.hint("broadcast").join(large, on, "right")


def _is_connect(spark: SparkSession) -> bool:
    return type(spark).__module__.startswith("pyspark.sql.connect")


def under_spark_submit() -> bool:
    return "PYSPARK_GATEWAY_PORT" in os.environ


def _callers_session() -> SparkSession | None:
    for module in ("pyspark.sql.session", "pyspark.sql.connect.session"):
        kind = getattr(sys.modules.get(module), "SparkSession", None)
        active = getattr(kind, "_instantiatedSession", None) or getattr(kind, "_default_session", None)
        if active is not None and all(active is not own for own in _started_by_emdi):
            return active
    return None


def _sail() -> SparkSession:
    global _embedded
    if _embedded is not None and not cast(Any, _embedded).is_stopped:
        return _embedded
    for name, value in _SAIL_SETTINGS.items():
        os.environ.setdefault(name, value)
    from pysail.spark import SparkConnectServer
    from pyspark.sql.connect.client import DefaultChannelBuilder
    from pyspark.sql.connect.session import SparkSession as ConnectSession

    server = SparkConnectServer(ip="127.0.0.1", port=0)
    server.start(background=True)
    atexit.register(server.stop)
    address = cast(tuple[str, int], server.listening_address)
    # The one connection must last, since no second can be made, and must not go through a proxy.
    options = [("grpc.client_idle_timeout_ms", 2**31 - 1), ("grpc.enable_http_proxy", 0)]
    spark = cast("SparkSession", ConnectSession(DefaultChannelBuilder(f"sc://127.0.0.1:{address[1]}", options)))
    cast(Any, spark).client.disable_reattachable_execute()
    cast(Any, spark).client.set_retry_policies([])  # the default would knock on a closed port for ten minutes
    spark.conf.set("spark.sql.session.timeZone", "UTC")
    if threading.current_thread() is threading.main_thread():
        # Sail takes Ctrl-C as its cue to shut down, which would end a notebook's session with its first interrupt.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.getsignal(number) or signal.SIG_DFL)
    if _stop_listening(address) != 1:
        server.stop()
        raise RuntimeError("Another program connected to the embedded engine while it started, so it was stopped.")
    _embedded = spark
    return spark


def _stop_listening(address: tuple[str, int]) -> int:
    """Close the server's listener and count the connections it took. Sail has no authentication of its own."""
    connections = 0
    for entry in list(Path("/dev/fd").iterdir()):
        with suppress(OSError):
            probe = socket.socket(fileno=int(entry.name))
            try:
                if probe.getsockname() != address:
                    continue
                try:
                    probe.getpeername()
                    connections += 1
                except OSError:
                    # Sail still owns the descriptor, so it is swapped for an unbound socket, not closed.
                    with socket.socket() as unbound:
                        unbound.setblocking(False)
                        os.dup2(unbound.fileno(), probe.fileno(), inheritable=False)
            finally:
                probe.detach()
    return connections


def _apache_spark(master: str | None, extra: Mapping[str, str] | None = None) -> SparkSession:
    from pyspark.errors import PySparkRuntimeError
    from pyspark.logger import PySparkLogger
    from pyspark.sql import SparkSession

    os.environ.pop(_CONNECT_FLAG, None)
    if (running := SparkSession._instantiatedSession) is not None:
        if master and running.conf.get("spark.master") != master:
            raise InputError(f"This process already runs Spark on {running.conf.get('spark.master')}. Stop that first.")
        return running
    settings = {**_SPARK_SETTINGS, **(extra or {})}
    if not under_spark_submit():
        if not (os.environ.get("JAVA_HOME") or shutil.which("java")):
            raise InputError(
                "Apache Spark needs Java 17 or 21. Install one, or leave out --engine to run without Java."
            )
        master = master or "local[*]"
        settings["spark.app.name"] = "emdi"
        settings["spark.driver.extraJavaOptions"] = (
            f"-Dlog4j2.configurationFile={Path(__file__).with_name('log4j2.properties').as_uri()}"
        )
        if master.startswith("local"):
            settings.update(_LOCAL_SPARK_SETTINGS)
            os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
            os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    if master:
        settings["spark.master"] = master
    try:
        spark = SparkSession.builder.config(map=dict(settings)).getOrCreate()
    except Exception as error:
        hint = "It needs Java 17 or 21" if isinstance(error, PySparkRuntimeError) else "Check --master"
        cause = first_line(getattr(error, "java_exception", error))
        raise InputError(f"Apache Spark did not start: {cause}. {hint}.") from error
    # These would print a Java stack trace beside the message for a mistyped filter.
    for name in ("SQLQueryContextLogger", "DataFrameQueryContextLogger"):
        PySparkLogger.getLogger(name).disabled = True
    _started_by_emdi.append(spark)
    return spark
