"""What an iteration costs on a cluster of two one-thread workers on loopback, beside one machine.

python benches/cluster.py RESPONSES Q [--shards 4]
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import gdmkit
import polars as pl
import psutil
from distributed import Client, LocalCluster
from gdmkit.commands.fitting import prepared
from gdmkit.options.commands import FitOptions
from gdmkit.results.summary import Seconds

LOOPBACK = "127.0.0.1:0"


def traffic():
    return next(
        nic.bytes_sent for name, nic in psutil.net_io_counters(pernic=True).items() if name[:2] == "lo"
    )


def cpu_seconds():
    process = psutil.Process()
    return sum(sum(each.cpu_times()[:2]) for each in (process, *process.children(recursive=True)))


def iterations(options, parameters, count=200):
    """The median wall time and traffic of an E-step over next to no examinees, and its mean CPU time."""
    with prepared(FitOptions(**options), Seconds()) as cohort:
        patterns, walls, sent = cohort.patterns(1e-4), [], []
        size, cpu = patterns.statistics(parameters).nbytes, cpu_seconds()
        for _ in range(count):
            before, start = traffic(), time.perf_counter()
            patterns.statistics(parameters)
            walls.append(time.perf_counter() - start)
            sent.append(traffic() - before)
        return statistics.median(walls), (cpu_seconds() - cpu) / count, statistics.median(sent), size


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("responses")
    parser.add_argument("q")
    parser.add_argument("--shards", type=int, default=4)
    arguments = parser.parse_args()
    table = pl.read_csv(arguments.responses)
    workers = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        memory_limit=0,
        host="127.0.0.1",
        dashboard_address=LOOPBACK,
        worker_dashboard_address=LOOPBACK,
        scheduler_kwargs={"dashboard": False},
    )
    with tempfile.TemporaryDirectory() as folder, workers, Client(workers) as client:
        for number, part in enumerate(table.iter_slices(-(-len(table) // arguments.shards))):
            part.write_parquet(Path(folder) / f"part-{number}.parquet")
        options = {"responses": folder, "q": arguments.q, "se": False, "cui": False}
        alone, spread = gdmkit.fit(**options, threads=2), gdmkit.fit(**options, scheduler=client)
        for name, fit in (("One machine", alone), ("Cluster", spread)):
            summary = fit.summary
            print(f"{name}: {summary.seconds.fit:.2f} s, {summary.iterations} iterations", end=", ")
            print(f"log-likelihood {summary.log_likelihood!r}")
        parameters = alone.model._compiled.parameters
        wall, cpu, sent, size = iterations(options | {"scheduler": client}, parameters)
    print(f"An iteration: {1000 * wall:.1f} ms, and {1000 * cpu:.1f} ms of CPU in all processes")
    print(f"Parameters {parameters.nbytes:,} bytes a worker, statistics {size:,} bytes a shard")
    print(f"Loopback traffic {sent:,.0f} bytes an iteration")


if __name__ == "__main__":
    main()
