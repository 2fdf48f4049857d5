"""Spread examples over a Ray cluster. A share whose worker dies is run again elsewhere."""

import logging
import os
import site
import socket
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from itertools import islice
from types import ModuleType
from typing import Any
from urllib.parse import urlsplit

from .._support.downloads import cache_folder
from .._support.errors import InputError, import_extra
from .._support.files import Record
from .task import Executor, Meter, Task

LOCAL = "local"
RETRIES = 5
CONNECT_SECONDS = 10

_executors_on_this_worker: dict[str, Executor] = {}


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
        workers = int(ray.cluster_resources().get(resource, 0))
        if not workers:
            raise InputError(f"the Ray cluster at {address} has no {resource}; see --device")
        say(f"Ray: {workers} {resource} workers.")
        remote = ray.remote(num_gpus=int(resource == "GPU"), max_calls=0, max_retries=RETRIES)(
            _execute
        )
        held = [ray.put(task.executor)]  # in a list, Ray passes the reference and not the model
        size = max(1, min(task.window, task.count // (4 * workers)))
        shares = iter(lambda: list(islice(cases, size)), [])
        running: list[Any] = []
        try:
            while True:
                room = max(2 * int(ray.cluster_resources().get(resource, 1)) - len(running), 0)
                running += [remote.remote(held, share) for share in islice(shares, room)]
                if not running:
                    return
                (finished,), running = ray.wait(running)
                records, spent = _collect(ray, finished)
                meter.seconds += spent.seconds
                meter.seconds_in_model += spent.seconds_in_model
                meter.queries += spent.queries
                meter.further_queries += spent.further_queries
                yield from records
        finally:
            for reference in running:
                ray.cancel(reference)


def _collect(ray: ModuleType, reference: Any) -> tuple[list[Record], Meter]:
    try:
        return ray.get(reference)
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, InputError):
            raise error.cause from None
        raise


def _execute(held: list[Any], cases: list[Any]) -> tuple[list[Record], Meter]:
    import ray

    key = held[0].hex()
    if key not in _executors_on_this_worker:
        _executors_on_this_worker.clear()
        _executors_on_this_worker[key] = ray.get(held[0])
    meter = Meter()
    return list(_executors_on_this_worker[key](cases, len(cases), meter, lambda: None)), meter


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
