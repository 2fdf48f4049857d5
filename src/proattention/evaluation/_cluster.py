"""Spread examples over a Ray cluster. A share whose worker dies is run again elsewhere."""

import logging
import os
import site
import socket
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from types import ModuleType
from typing import Any
from urllib.parse import urlsplit

from .._errors import InputError, import_extra
from ._scheduler import Meter, run_trials
from ._task import Case, Record, Study, Task

LOCAL = "local"
RETRIES = 5
CONNECT_SECONDS = 10

_tasks_on_this_worker: dict[str, Task] = {}


def run_on_cluster(
    address: str,
    study: Study,
    cases: Iterator[Case],
    window: int,
    meter: Meter,
    say: Callable[[str], None],
) -> Iterator[Record]:
    """Yield records as workers finish them. They use the same kind of device as this process."""
    with _connected(address) as ray:
        resource = "GPU" if study.settings["device"].startswith("cuda") else "CPU"
        workers = int(ray.cluster_resources().get(resource, 0))
        if not workers:
            raise InputError(f"the Ray cluster at {address} has no {resource}; see --device")
        say(f"Ray: {workers} {resource} workers.")
        work = ray.remote(num_gpus=int(resource == "GPU"), max_calls=0, max_retries=RETRIES)(_work)
        held = [ray.put(study.task)]  # in a list, Ray passes the reference and not the model
        size = max(1, min(window, study.count // (4 * workers)))
        shares = iter(lambda: list(islice(cases, size)), [])
        running: list[Any] = []
        try:
            while True:
                room = max(2 * int(ray.cluster_resources().get(resource, 1)) - len(running), 0)
                running += [work.remote(held, share, study.seed) for share in islice(shares, room)]
                if not running:
                    return
                (finished,), running = ray.wait(running)
                records, spent = _collect(ray, finished)
                meter.seconds += spent.seconds
                meter.seconds_in_model += spent.seconds_in_model
                meter.queries += spent.queries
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


def _work(held: list[Any], cases: list[Case], seed: int) -> tuple[list[Record], Meter]:
    import ray

    key = held[0].hex()
    if key not in _tasks_on_this_worker:
        _tasks_on_this_worker.clear()
        _tasks_on_this_worker[key] = ray.get(held[0])
    meter = Meter()
    return list(run_trials(_tasks_on_this_worker[key], cases, seed, len(cases), meter)), meter


@contextmanager
def _connected(address: str) -> Iterator[ModuleType]:
    """Use this process's Ray connection if it has one, and otherwise make and close one."""
    ray = import_extra("ray", "ray", "Spreading a run over a cluster")
    if ray.is_initialized():
        yield ray
        return
    try:
        if address == LOCAL:
            with private_cluster() as home:
                options = {"include_dashboard": False, "runtime_env": {"env_vars": home}}
                ray.init(LOCAL, logging_level=logging.ERROR, **options)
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
def private_cluster() -> Iterator[dict[str, str]]:
    """Keep a cluster started in this block to this machine. Yields the variables to give workers.

    By default Ray listens on the network without authentication, and, unless it finds a cluster
    file in the home folder, calls cloud metadata addresses even when usage reports are off.
    """
    from ray._private import ray_constants

    before, was_open = dict(os.environ), ray_constants.ENABLE_RAY_CLUSTER
    with tempfile.TemporaryDirectory() as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
        variables = {
            "HOME": home,
            "PYTHONUSERBASE": site.getuserbase(),
            "RAY_USAGE_STATS_ENABLED": "0",
            ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0",
        }
        real_home = {"HOME": str(Path.home())}
        os.environ.update(variables)
        ray_constants.ENABLE_RAY_CLUSTER = False
        try:
            yield real_home
        finally:
            ray_constants.ENABLE_RAY_CLUSTER = was_open
            for name in variables:
                del os.environ[name]
            os.environ.update({name: before[name] for name in variables if name in before})
