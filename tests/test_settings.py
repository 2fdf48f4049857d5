import math

import numpy as np
import pytest
import torch

import proattention as pa
from proattention._penalties import named_penalty
from proattention._settings import Settings, settings_for


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: pa.Huber(0), "delta must be above 0"),
        (lambda: pa.MCP(-1), "gamma must be above 0"),
        (lambda: pa.MCP([4, 0]), "gamma must be above 0"),
        (lambda: pa.MCP(math.nan), "gamma must be a finite number"),
        (lambda: pa.MCP(math.inf), "gamma must be a finite number"),
        (lambda: pa.MCP(10**400), "gamma must be a finite number"),
        (lambda: pa.MCP("4"), "gamma must be a finite number"),
        (lambda: pa.MCP(True), "gamma must be a finite number"),
        (lambda: pa.MCP([]), "gamma must be a finite number"),
        (lambda: pa.Huber(1e-30), "delta must be from 1e-06 to 1e\\+12"),
        (lambda: pa.HuberMCP(4, 4), "needs delta < gamma"),
        (lambda: pa.HuberMCP([1, 5], 4), "needs delta < gamma; got 5 and 4"),
        (lambda: pa.HuberMCP([1, 1], [4, 4, 4]), "2 for delta, 3 for gamma"),
        (lambda: Settings("l2"), "unknown penalty 'l2'; choose from l1, huber, mcp, huber-mcp"),
        (lambda: Settings(pa.MCP), "penalty must be a name"),
        (lambda: Settings(None), "penalty must be a name"),
        (lambda: Settings([]), "penalty must be a name"),
        (lambda: Settings([pa.MCP([1, 2]), "l1"]), "each parameter must be one number"),
        (lambda: Settings(steps=-1), "steps must be a whole number"),
        (lambda: Settings(steps=2.5), "steps must be a whole number"),
        (lambda: Settings(steps=True), "steps must be a whole number"),
        (lambda: Settings(steps=10**9), "from 0 to 1000"),
        (lambda: Settings(step_size=0), "step_size must be above 0"),
        (lambda: Settings(step_size=[0, 0]), "step_size must be above 0"),
        (lambda: Settings(step_size=1.5), "at most 1"),
        (lambda: Settings(["l1", "mcp"], step_size=[1, 1, 1]), "2 for penalty, 3 for step_size"),
        (lambda: Settings(gradient="none"), "unknown gradient 'none'"),
        (lambda: Settings(backend="cuda"), "unknown backend 'cuda'"),
        (lambda: named_penalty("huber", gamma=2), "huber penalty has no gamma; it takes delta"),
        (lambda: named_penalty("l1", delta=2), "takes no parameters"),
    ],
)
def test_bad_settings_raise_at_once(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_names_mean_the_default_parameters():
    penalties = [Settings(name).penalty for name in ("l1", "Huber", "MCP", "huber_mcp")]
    assert penalties == [pa.L1(), pa.Huber(4), pa.MCP(4), pa.HuberMCP(1, 4)]


def test_arrays_and_tensors_become_plain_numbers():
    assert pa.MCP(torch.tensor([1.0, 2.0])) == pa.MCP(np.array([1, 2])) == pa.MCP((1.0, 2.0))
    assert pa.MCP(np.float32(2)).gamma == 2.0
    assert type(Settings(steps=np.int64(2)).steps) is int


def test_remembered_settings_do_not_excuse_an_equal_bad_value():
    assert settings_for("l1", 1, 1.0, "exact", "auto", 1.0, 1.0, 0.0).steps == 1
    with pytest.raises(ValueError, match="steps must be"):
        settings_for("l1", True, 1.0, "exact", "auto", 1.0, 1.0, 0.0)
