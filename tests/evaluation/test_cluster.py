"""Real Ray clusters, on loopback."""

import os
import signal
import socket
import sys
from types import SimpleNamespace

import pytest

import proattention as pa
from proattention._runs.cluster import private_cluster, run_on_cluster
from proattention._runs.task import Meter
from proattention.attacks.text import Limits
from tests.evaluation import fakes


def evaluate(**options):
    options |= {"tokenizer": fakes.tokenizer(), "limits": Limits(max_words_changed=0.2)}
    report = pa.evaluate(fakes.classifier(), fakes.reviews(16), progress=False, **options)
    return list(report.examples()), report.results


def test_without_ray_the_message_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(ValueError, match="'ray' extra"):
        evaluate(ray="local")


def test_an_address_with_no_cluster_is_refused_at_once():
    pytest.importorskip("ray")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for address in (f"127.0.0.1:{closed.getsockname()[1]}", "no port"):
            with pytest.raises(ValueError, match="cannot reach a Ray cluster"):
                evaluate(ray=address)


@pytest.mark.integration
def test_a_local_cluster_gives_the_single_process_result():
    ray = pytest.importorskip("ray")
    home = os.environ["HOME"]
    assert evaluate(ray="local") == evaluate()
    assert not ray.is_initialized()
    assert os.environ["HOME"] == home


@pytest.mark.slow
def test_each_worker_keeps_its_gpu_and_frees_it():
    ray = pytest.importorskip("ray")

    def executor(cases, *_):
        yield {"cases": cases, "worker": (os.getpid(), os.environ["CUDA_VISIBLE_DEVICES"])}

    task = SimpleNamespace(settings={"device": "cuda:1"}, executor=executor, window=1, count=40)
    with private_cluster():  # Ray only counts the GPUs, and a third is taken by someone else
        ray.init("local", num_cpus=3, num_gpus=3, include_dashboard=False)
    try:
        ray.get(ray.util.placement_group([{"GPU": 1}]).ready())
        for _ in range(2):
            records = list(run_on_cluster("auto", task, iter(range(40)), Meter(), print))
            assert sorted(record["cases"] for record in records) == [[n] for n in range(40)]
            workers = {record["worker"] for record in records}
            assert len(workers) == len(dict(workers)) == len({gpu for _, gpu in workers})
    finally:
        ray.shutdown()


@pytest.mark.integration
def test_two_nodes_with_a_worker_killed_midway_give_the_single_process_result(tmp_path):
    pytest.importorskip("ray")
    from ray.cluster_utils import Cluster

    driver, fatal = os.getpid(), (fakes.reviews(16)[8][0],)

    def witness(inputs, plain):
        if os.getpid() != driver:
            import ray

            (tmp_path / f"node-{ray.get_runtime_context().get_node_id()}").touch()
            if fatal in inputs and not (tmp_path / "killed").exists():
                (tmp_path / "killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)
        return plain(inputs)

    with private_cluster():
        cluster = Cluster()
        try:
            for _ in range(2):
                cluster.add_node(num_cpus=1, include_dashboard=False, no_monitor=True)
            assert cluster.address.startswith("127.0.0.1:")
            spread = evaluate(ray=cluster.address, baselines={"witness": witness})
        finally:
            cluster.shutdown()
    assert (tmp_path / "killed").exists()
    assert len(list(tmp_path.glob("node-*"))) == 2
    assert spread == evaluate(baselines={"witness": witness})
