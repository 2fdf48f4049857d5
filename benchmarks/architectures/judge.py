"""Find attention that ran undefended, without asking the library.

It watches ATen operations, below anything that the library intercepts. A softmax counts as
attention if its output enters a product of two activations, or if its input descends from one and
its output is summed. It counts as defended only if its output reaches the robust operator.
"""

import inspect
import re
from pathlib import Path

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import proattention

_OPERATOR = str(Path(proattention.__file__).parent / "_ops")
_FUSED = re.compile(r"scaled_dot_product|native_multi_head|transformer_encoder_layer|flex")
_SOFTMAXES = ("_softmax", "_safe_softmax", "softmax")
_PRODUCTS = ("bmm", "baddbmm", "mm", "addmm", "matmul", "einsum", "linear", "convolution")
_SCORES = "scores"


class Judge(TorchDispatchMode):
    def __init__(self, model):
        super().__init__()
        self._paths = {module: path for path, module in model.named_modules()}
        self._constants = {_storage(x) for x in (*model.parameters(), *model.buffers())}
        self._taints = {}  # by storage: "scores", and the numbers of the softmaxes it came from
        self._summed = set()  # the softmaxes that went into any sum; a few are never read
        self._alive = []  # so that no storage's address is used twice
        self._softmaxes = []  # the module path of each
        self._fused, self._scored, self._multiplied, self._defended = set(), set(), set(), set()

    @property
    def undefended(self):
        """The paths of the modules in which plain attention ran."""
        plain = ((self._scored & self._summed) | self._multiplied) - self._defended
        return sorted(self._fused | {self._softmaxes[number] for number in plain})

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        output = func(*args, **kwargs or {})
        name = func.__name__.partition(".")[0]
        inputs = [x for x in tree_leaves(args) if isinstance(x, torch.Tensor)]
        taint = set().union(*(self._taints.get(_storage(x), ()) for x in inputs))
        notable = name in _SOFTMAXES or name in _PRODUCTS or _FUSED.search(name)
        if not taint and not notable:
            return output
        path = self._caller()
        self._summed |= taint if name in (*_PRODUCTS, "sum", "mean") else set()
        if path is None:
            self._defended |= taint
            taint = set()
        elif _FUSED.search(name):
            self._fused.add(path)
            taint = set()
        elif name in _SOFTMAXES:
            self._scored |= {len(self._softmaxes)} if _SCORES in taint else set()
            taint = {len(self._softmaxes)}
            self._softmaxes.append(path)
        elif name in _PRODUCTS:
            operands = inputs[-2:] if name != "convolution" else inputs[:2]
            activations = not any(_storage(x) in self._constants for x in operands)
            weights = taint - {_SCORES}
            self._multiplied |= weights if activations else set()
            taint = {_SCORES} if activations and not weights else set()
        elif "norm" in name or name in ("sum", "topk", "grid_sampler_2d"):
            taint &= {_SCORES} if name == "sum" else set()
        for x in tree_leaves(output) if taint else ():
            if isinstance(x, torch.Tensor) and x.is_floating_point():
                self._taints[_storage(x)] = taint
                self._alive.append(x)
        return output

    def _caller(self):
        """The path of the innermost running module, or None inside the robust operator."""
        frame = inspect.currentframe()
        while frame is not None:
            if frame.f_code.co_filename.startswith(_OPERATOR):
                return None
            owner = frame.f_locals.get("self") if "self" in frame.f_code.co_varnames else None
            is_module = isinstance(owner, torch.nn.Module) and owner in self._paths
            if is_module and not isinstance(owner, torch.nn.Softmax):
                return self._paths[owner]
            frame = frame.f_back
        return ""


def _storage(x):
    dense = x.layout == torch.strided and type(x) in (torch.Tensor, torch.nn.Parameter)
    return x.untyped_storage()._cdata if dense else id(x)
