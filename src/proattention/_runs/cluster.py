"""Spread examples over a Ray cluster. A share whose worker dies is run again elsewhere."""

import io
import logging
import os
import pickle
import site
import socket
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from itertools import islice
from operator import methodcaller
from types import ModuleType
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import torch

from .._support.downloads import cache_folder
from .._support.errors import InputError, import_extra
from .._support.files import Record
from .task import Executor, Meter, Task

LOCAL = "local"
RETRIES = 5
CONNECT_SECONDS = 10


class _Share(NamedTuple):
    cases: list[Any]  # none, for a worker's first job of loading the model
    deaths: int = 0


class _Worker:
    """A Ray actor, which keeps its GPU. A process that runs Ray's tasks may be given another."""

    def load(self, packed: bytes) -> tuple[list[Record], Meter]:
        self.executor: Executor = pickle.loads(packed)
        return [], Meter()

    def run(self, cases: list[Any]) -> tuple[list[Record], Meter]:
        meter = Meter()
        return list(self.executor(cases, len(cases), meter, lambda: None)), meter


def run_on_cluster(
    address: str,
    task: Task,
    cases: Iterator[Any],
    meter: Meter,
    say: Callable[[str], None],
) -> Generator[Record, None, None]:
    """Yield records as workers finish them. They use the same kind of device as this process."""
    with _connected(address) as ray:
        resource = "GPU" if task.settings["device"].startswith("cuda") else "CPU"
        count = int(ray.cluster_resources().get(resource, 0))
        if not count:
            raise InputError(f"the Ray cluster at {address} has no {resource}; see --device")
        say(f"Ray: {count} {resource} workers.")
        size = max(1, min(task.window, task.count // (4 * count)))
        shares = map(_Share, iter(lambda: list(islice(cases, size)), []))
        with closing(_results(ray, resource, pack(task.executor), shares)) as results:
            for records, spent in results:
                meter.seconds += spent.seconds
                meter.seconds_in_model += spent.seconds_in_model
                meter.queries += spent.queries
                meter.further_queries += spent.further_queries
                yield from records


def pack(executor: Executor) -> bytes:
    """Pickled for a worker, which sees its one GPU as cuda:0, whichever this process uses."""
    from ray import cloudpickle

    class ForAnyGpu(cloudpickle.CloudPickler):
        def reducer_override(self, x: Any) -> Any:
            if type(x) is torch.device and x.type == "cuda":
                return torch.device, ("cuda", 0)
            if type(x) is torch.Tensor and x.is_cuda:  # a parameter is pickled as one of these
                return methodcaller("cuda"), (x.detach().cpu(),)
            return super().reducer_override(x)

    ForAnyGpu(file := io.BytesIO()).dump(executor)
    return file.getvalue()


def _results(
    ray: ModuleType, resource: str, packed: bytes, shares: Iterator[_Share]
) -> Generator[tuple[list[Record], Meter], None, None]:
    """A worker gets no share until it has started, so none waits for a GPU that is taken."""
    new_worker = ray.remote(num_cpus=1, num_gpus=int(resource == "GPU"))(_Worker).remote
    model, waiting, failed_starts = ray.put(packed), deque[_Share](), 0
    idle, busy = list[Any](), dict[Any, tuple[Any, _Share]]()
    try:
        while True:
            room = int(ray.cluster_resources().get(resource, 1))
            waiting.extend(islice(shares, max(room - len(waiting), 0)))
            while idle and waiting:
                worker, share = idle.pop(), waiting.popleft()
                busy[worker.run.remote(share.cases)] = worker, share
            starting = sum(not share.cases for _, share in busy.values())
            if not waiting and starting == len(busy):
                return
            for _ in range(min(room - len(busy), len(waiting) - starting)):
                worker = new_worker()
                busy[worker.load.remote(model)] = worker, _Share([])
            (finished,), _ = ray.wait(list(busy))
            worker, share = busy.pop(finished)
            try:
                result = ray.get(finished)
            except ray.exceptions.RayTaskError as error:
                raise error.cause if isinstance(error.cause, InputError) else error from None
            except (ray.exceptions.RayActorError, ray.exceptions.OutOfMemoryError):
                failed_starts += not share.cases
                if share.deaths == RETRIES or failed_starts > RETRIES * room:
                    raise
                waiting += [_Share(share.cases, share.deaths + 1)] if share.cases else []
            else:
                idle.append(worker)
                yield result
    finally:
        for worker in (*idle, *(worker for worker, _ in busy.values())):
            ray.kill(worker)


@contextmanager
def _connected(address: str) -> Iterator[ModuleType]:
    """Use this process's Ray connection if it has one, and otherwise make and close one."""
    ray = import_extra("ray", "ray", "Spreading a run over a cluster")
    if ray.is_initialized():
        yield ray
        return
    try:
        if address == LOCAL:
            with private_cluster():
                ray.init(LOCAL, include_dashboard=False, logging_level=logging.ERROR)
        else:
            _join(ray, address)
        yield ray
    finally:
        ray.shutdown()


def _join(ray: ModuleType, address: str) -> None:
    try:
        if address != "auto":  # Ray itself would keep trying for minutes
            place = urlsplit(address if "://" in address else f"//{address}")
            if not (place.hostname and place.port):
                raise ValueError("expected local, auto or HOST:PORT")
            socket.create_connection((place.hostname, place.port), CONNECT_SECONDS).close()
        ray.init(address, logging_level=logging.ERROR)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a Ray cluster at {address!r}: {error}") from error


@contextmanager
def private_cluster() -> Iterator[None]:
    """Keep a cluster started in this block to this machine.

    By default Ray listens on the network and, unless it finds a cluster file in the home folder,
    calls cloud metadata addresses even when usage reports are off. So it gets a home of its own.
    """
    from huggingface_hub.constants import HF_HOME
    from ray._private import ray_constants

    home = cache_folder().absolute() / "ray-home"
    home.mkdir(parents=True, exist_ok=True)
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    variables = {
        "HOME": str(home),
        "HF_HOME": HF_HOME,
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_USAGE_STATS_ENABLED": "0",
        ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0",
    }
    before = {name: os.environ[name] for name in variables if name in os.environ}
    was_open, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
    os.environ.update(variables)
    try:
        yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = was_open
        for name in variables:
            del os.environ[name]
        os.environ.update(before)
