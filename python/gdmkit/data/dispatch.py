"""Shards on the workers of a Dask cluster.

Each call is one task for each worker, pinned to it, so that no shard moves unless its worker is lost.
"""

import asyncio
import logging
import pickle
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import count
from typing import Any, Concatenate, ParamSpec, TypeVar
from weakref import WeakSet

import cloudpickle  # type: ignore[import-untyped]
from distributed import Client, Future, KilledWorker

from gdmkit.base.engine import VERSION
from gdmkit.base.errors import GdmkitError, InputError
from gdmkit.base.problems import counted, listing
from gdmkit.data.shards import Gathered, Shards
from gdmkit.data.worker import ORIGIN, Order, Recipe, Step, Store, carry_out

log = logging.getLogger("gdmkit")

T = TypeVar("T")
R = TypeVar("R")
P = ParamSpec("P")

_CONNECT_SECONDS = 4
_POLL_SECONDS = 0.5
_PATIENCE_SECONDS = 60
"""How long a cluster may be without workers, or a worker paused."""
_LOSSES = 3
"""A shard that has been on so many lost workers is taken to be the cause."""
_MORE_MEMORY = "Give the workers more memory, or start more of them."


@dataclass(frozen=True)
class Origin:
    """Where a shard comes from."""

    name: str
    size: int
    load: Callable[[], Any]
    """Called on a worker, for the shard's first value."""
    verify: Callable[[], None]
    """Called here before a shard is made again. It raises if that would give other data."""


class Cluster:
    """A connection, and which worker has which shards."""

    def __init__(self, scheduler: object, origins: Sequence[Origin]) -> None:
        self._scheduler, self._origins = scheduler, origins
        self._client: Any = None
        self._placed: dict[str, list[int]] = {}
        self._stores: dict[str, Future[Store]] = {}
        self._losses: Counter[int] = Counter()
        self.keys = count(ORIGIN + 1)
        self.in_use: WeakSet[ClusterShards[Any]] = WeakSet()

    @contextmanager
    def connected(self) -> Iterator[None]:
        """Hold the connection and the workers' shards. A call outside the block makes them anew."""
        if self._client is not None:
            yield
            return
        with ExitStack() as stack:
            client = self._scheduler
            if not isinstance(client, Client):
                client = stack.enter_context(_connect(client))
            elif client.asynchronous or client.status != "running":
                raise InputError("The Dask Client is closed or asynchronous. Give an open, blocking one.")
            stack.callback(self._forget)
            self._client = client
            with self._explained():
                self._place()
            yield

    def _forget(self) -> None:
        self._client, self._placed, self._stores = None, {}, {}

    def idle_workers(self) -> int:
        return len(self._workers().keys() - self._placed.keys())

    def on_each_worker(self, function: Callable[[], R]) -> dict[str, R]:
        with self._explained():
            return dict(self._client.run(function, workers=list(self._placed)))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except KilledWorker as error:
            raise GdmkitError(f"A worker died again and again. {_MORE_MEMORY}") from error
        except Exception as error:
            # Dask tells of a lost scheduler in many ways, and a cancelled future only sometimes.
            lost = isinstance(error, CancelledError | OSError) or self._client.status != "running"
            if isinstance(error, GdmkitError) or not lost:
                raise
            raise GdmkitError(
                "The connection to the scheduler was lost, or it cancelled the work. When the cluster is "
                "back, a fit can go on with the same command and --resume."
            ) from error

    def _workers(self) -> dict[str, dict[str, Any]]:
        return dict(self._client.scheduler_info(n_workers=-1)["workers"])

    def _place(self) -> None:
        """Give each shard that has no worker, largest first, to the worker with least for each thread."""
        homeless = set(range(len(self._origins))).difference(*self._placed.values())
        if not homeless:
            return
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not (
            threads := {a: w["nthreads"] for a, w in self._workers().items() if w["status"] == "running"}
        ):
            log.debug("waiting for a worker")
            if time.monotonic() > deadline:
                raise GdmkitError(
                    f"The cluster has had no worker for {_PATIENCE_SECONDS} seconds. "
                    f"Start some with: dask worker {self._client.scheduler.address}"
                )
            time.sleep(_POLL_SECONDS)
        _refuse_other_versions(self._client)
        loads = {a: sum(self._origins[s].size for s in self._placed.get(a, ())) for a in sorted(threads)}
        for shard in sorted(homeless, key=lambda shard: (-self._origins[shard].size, shard)):
            origin = self._origins[shard]
            origin.verify()
            _, address = min(((load + origin.size) / threads[a], a) for a, load in loads.items())
            loads[address] += origin.size
            self._placed.setdefault(address, []).append(shard)
            if address not in self._stores:
                self._stores[address] = self._client.submit(Store, workers=[address], pure=False)

    def _lose(self, address: str) -> None:
        shards = self._placed.pop(address)
        del self._stores[address]
        self._losses.update(shards)
        if worst := [self._origins[shard].name for shard in shards if self._losses[shard] >= _LOSSES]:
            raise GdmkitError(f"{_LOSSES} workers died while they held {listing(worst)}. {_MORE_MEMORY}")
        log.warning("The worker %s is gone. Others take its %s.", address, counted(len(shards), "shard"))

    def run(self, steps: list[Step], step: Step, keep: bool) -> list[Any]:
        """The result of a step for each shard, from the value that `steps` make."""
        source = steps[-1].key if steps else ORIGIN
        in_use = {ORIGIN, source, step.key} | {spread.key for spread in self.in_use}
        results: dict[int, Any] = {}
        lacking: set[str] = set()

        def submit(address: str, shards: list[int]) -> Future[list[Any] | None]:
            recipe = None
            # The recipe may be large, and only the first call and one after a loss need it.
            if address in lacking:
                for shard in shards:
                    self._origins[shard].verify()
                recipe = Recipe({shard: self._origins[shard].load for shard in shards}, steps)
            order = pickle.dumps(Order(shards, source, step, keep, in_use, recipe))
            task: Future[list[Any] | None] = self._client.submit(
                carry_out, self._stores[address], order, workers=[address], pure=False
            )
            return task

        with self.connected(), self._explained():
            while len(results) < len(self._origins):
                self._place()
                left = {a: [s for s in shards if s not in results] for a, shards in self._placed.items()}
                tasks = {address: submit(address, shards) for address, shards in left.items() if shards}
                for address, answer in self._answers(tasks).items():
                    if answer is None:
                        lacking.add(address)
                    else:
                        results.update(zip(left[address], answer, strict=True))
        return [results[shard] for shard in range(len(self._origins))]

    def _answers(self, tasks: dict[str, Future[Any]]) -> dict[str, Any]:
        """The results of the tasks whose workers stay. A task pinned to a lost one would wait for ever."""
        client, paused = self._client, Counter[str]()

        async def fetch(wanted: dict[str, Future[Any]]) -> dict[str, Any]:
            return dict(await client.gather(wanted, asynchronous=True))

        try:
            while True:
                fetching = asyncio.run_coroutine_threadsafe(fetch(dict(tasks)), client.loop.asyncio_loop)
                lost: list[str] = []
                while not lost:
                    if wait([fetching], _POLL_SECONDS).done:
                        return fetching.result()
                    workers = self._workers()
                    lost = [address for address in tasks if address not in workers]
                    paused = Counter(
                        {a: paused[a] + 1 for a in tasks if workers.get(a, {}).get("status") == "paused"}
                    )
                    if stuck := [
                        a for a, polls in paused.items() if polls * _POLL_SECONDS > _PATIENCE_SECONDS
                    ]:
                        raise GdmkitError(
                            f"Dask has paused {listing(stuck)} for lack of memory. {_MORE_MEMORY}"
                        )
                for address in lost:
                    client.cancel(tasks.pop(address))
                    self._lose(address)
        except BaseException:
            if client.status == "running":
                client.cancel(list(tasks.values()))
            raise


class ClusterShards(Shards[T]):
    """`Shards` on a cluster. The workers keep the values for as long as this object lives."""

    def __init__(self, cluster: Cluster, steps: Sequence[Step] = ()) -> None:
        self._cluster, self._steps = cluster, list(steps)
        self.key = steps[-1].key if steps else ORIGIN
        cluster.in_use.add(self)

    def __reduce__(self) -> tuple[type[Gathered[T]], tuple[list[T]]]:
        return Gathered, (self.gather(lambda value: value),)

    def _step(self, *call: object) -> Step:
        return Step(next(self._cluster.keys), cloudpickle.dumps(call))

    def map(self, function: Callable[Concatenate[T, P], R], *args: P.args, **kwargs: P.kwargs) -> Shards[R]:
        step = self._step(function, args, kwargs)
        self._cluster.run(self._steps, step, keep=True)
        return ClusterShards(self._cluster, [*self._steps, step])

    def gather(self, function: Callable[Concatenate[T, P], R], *args: P.args, **kwargs: P.kwargs) -> list[R]:
        return self._cluster.run(self._steps, self._step(function, args, kwargs), keep=False)


def _connect(address: object) -> Client:
    if not isinstance(address, str) or not address.strip():
        raise InputError(
            f"--scheduler is an address such as tcp://head:8786, or a Dask Client, not {address!r:.60}."
        )
    try:
        return Client(address.strip(), timeout=_CONNECT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(
            f"Cannot reach a Dask scheduler at {address}: {str(error.__cause__ or error) or 'no answer'}. "
            "Start one with `dask scheduler`, and give --scheduler the address that it prints."
        ) from error


def _refuse_other_versions(client: Any) -> None:
    versions = client.get_versions(packages=["gdmkit"])
    processes = {"the scheduler": versions["scheduler"], **versions["workers"]}
    ours = versions["client"]["packages"]["gdmkit"]
    if odd := [name for name, theirs in processes.items() if theirs["packages"]["gdmkit"] != ours]:
        raise InputError(
            f"gdmkit {VERSION} is not installed for {listing(odd)}. There, run: "
            f"pip install 'gdmkit[cluster]=={VERSION}'"
        )
