"""A test that takes `device` runs twice: in Triton's interpreter ("cpu") and on a GPU, if any."""

import importlib.util
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest

from tests.ops.triton import interpreter

collect_ignore_glob = [] if importlib.util.find_spec("triton") else ["test_*.py"]


@pytest.fixture(scope="session")
def interpreter_process():
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, interpreter.start) as process:
        yield process


@pytest.fixture(
    params=[pytest.param("cpu", id="interpreter"), pytest.param("cuda", marks=pytest.mark.gpu)]
)
def device(request):
    if request.param == "cpu":
        request.node.process = request.getfixturevalue("interpreter_process")
    return request.param


def pytest_pyfunc_call(pyfuncitem):
    process = getattr(pyfuncitem, "process", None)
    if process is None:
        return None
    arguments = {name: pyfuncitem.funcargs[name] for name in pyfuncitem._fixtureinfo.argnames}
    module = f"tests.ops.triton.{pyfuncitem.path.stem}"
    failure = process.submit(interpreter.run_test, module, pyfuncitem.originalname, arguments)
    if failure.result():
        pytest.fail(failure.result(), pytrace=False)
    return True
