"""A GPU made of CPU tensors, which refuses what a real one refuses.

A tensor is on the device if its storage carries a mark. Every torch function passes through one
mode, which checks the marks and hands them on. The arithmetic is the CPU's, so this finds faults
in where tensors are, and none in kernels. Autograd's own formulas run unchecked.
"""

import gc
import threading
import weakref
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from unittest import mock

import pytest
import torch
import transformers.modeling_utils  # noqa: F401 (imported later, it would keep the stand-ins)
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils import _device

from proattention._ops import call, dispatch, tiled
from proattention._ops.custom_op import recomputing_op
from proattention._ops.tiled import passes

CPU = torch.device("cpu")
REAL = pytest.param("real", marks=pytest.mark.gpu(only_nvidia=False))  # in place of a simulated one
_DEVICE_KINDS = {"is_cpu": "cpu", "is_cuda": "cuda", "is_mps": "mps"}
_MOVES = {"to", "cpu", "cuda", "type_as"}
_INDEXING = {"__getitem__", "__setitem__", "index_put", "index_put_"}
# These take a second tensor from anywhere.
_ANYWHERE = {"copy_", "expand_as", "view_as", "reshape_as", "tensor_split", "is_set_to"}
_UNCHECKED = {"_parse_to", "device", "__set__", "_has_compatible_shallow_copy_type", "backward"}
_HOST_READS = {
    "item", "tolist", "__bool__", "__int__", "__float__", "__index__", "__contains__", "equal",
    "allclose", "is_nonzero", "nonzero", "argwhere", "masked_select", "unique", "bincount",
}  # fmt: skip
_RANDOM = {
    "rand", "randn", "randint", "randperm", "rand_like", "randn_like", "randint_like", "dropout",
    "normal", "normal_", "uniform_", "random_", "bernoulli", "bernoulli_", "exponential_",
    "multinomial", "scaled_dot_product_attention",
}  # fmt: skip


class DeviceFault(BaseException):
    """Not an Exception, so that no fallback in the code under test can swallow it."""


def _storage(x):
    return (x._values() if x.is_sparse else x).untyped_storage()


def _place(x):
    return getattr(_storage(x), "simulated", None) or x.device


def _tensors(held):
    if isinstance(held, Tensor):
        return [held] if type(held).__torch_dispatch__ is Tensor.__torch_dispatch__ else []
    if isinstance(held, (tuple, list)):
        return [x for each in held for x in _tensors(each)]
    return _tensors(list(held.values())) if isinstance(held, dict) else []


class _Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self.kind = torch.device(device).type


class Gpu(TorchFunctionMode):
    def __init__(self, kind):
        super().__init__()
        self.kind, self.capturing, self.calls = kind, False, 0
        self.cards = 2 if kind == "cuda" else 1
        self.generator, self._thread = torch.Generator().manual_seed(1), threading.local()

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = getattr(func, "__name__", ""), dict(kwargs or {})
        if name == "__get__":
            return self._attribute(func, args[0])
        if name in _UNCHECKED:
            return func(*args, **kwargs)
        if name in _MOVES and _tensors(args[0]):
            return self._move(name, *args, **kwargs)
        if name == "__deepcopy__":
            return self._mark(func(*args), _place(args[0]))
        if name == "grad":
            found = func(*args, **kwargs)
            return tuple(map(self._mark, found, map(_place, _tensors(args[1]))))
        if kwargs.get("device") is None and func in _device._device_constructors():
            kwargs["device"] = _device.CURRENT_DEVICE  # from `with device:`
        given = _tensors((args, kwargs))
        place = self._common_place(name, args, given)
        if kwargs.get("device") is not None:
            source, place = place, self._named(kwargs["device"])
            kwargs["device"] = CPU if place.type == self.kind else place
            if name in ("tensor", "as_tensor", "asarray", "new_tensor") and place != source:
                if not (isinstance(args[-1], list) and not args[-1]):  # nothing is copied then
                    self._transfer(place)
                args = (*args[:-1], args[-1].clone()) if torch.is_tensor(args[-1]) else args
        if place.type != self.kind:
            return func(*args, **kwargs)
        self._check(name, args, kwargs, given)
        self.calls += 1
        with self._own_draws() if name in _RANDOM else nullcontext():
            found = func(*args, **kwargs)
        return found if name in ("__setitem__", "copy_") else self._mark(found, place)

    def _attribute(self, getter, x):
        name = getattr(getter.__self__, "__name__", "")
        if not _tensors(x):
            return getter(x)
        if name == "device":
            return _place(x)
        if name in _DEVICE_KINDS:
            return _place(x).type == _DEVICE_KINDS[name]
        return self._mark(getter(x), _place(x)) if name == "grad" else getter(x)

    def _named(self, device):
        device = torch.device(self.kind, device) if type(device) is int else torch.device(device)
        return torch.device(self.kind, device.index or 0) if device.type == self.kind else device

    def _move(self, name, x, *args, **kwargs):
        source, copies = _place(x), kwargs.pop("copy", False)
        if name in ("cpu", "cuda"):
            place, dtype = name, None
        elif args and torch.is_tensor(args[0]):
            place, dtype = _place(args[0]), args[0].dtype
        else:
            place, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
        place = self._named(place or source)
        if place != source:
            self._transfer(place)
            if source.type == "mps" and dtype == torch.float64:  # it converts before it copies
                raise DeviceFault("MPS has no float64")
        real = CPU if place.type == self.kind else place
        return self._mark(x.to(real, dtype, copy=copies or place != source), place)

    def _transfer(self, place):
        if self.capturing:
            raise DeviceFault(f"a copy to {place} during capture")

    def _common_place(self, name, args, given):
        if not given:
            return CPU
        first = _place(given[0])
        if name in _ANYWHERE or name.startswith("new_"):
            if name == "copy_" and _place(given[1]) != first:
                self._transfer(first)
            return first
        if name in _INDEXING:
            indices = _tensors(args[1])
            if any(_place(x) not in (first, CPU) and x.dim() for x in indices):
                raise DeviceFault(f"mixed devices: indices on the GPU for a tensor on {first}")
            if self.capturing and first != CPU and _needs_the_host(args[1]):
                raise DeviceFault("an index that needs the host during capture")
            # Without tensors or lists as indices, an assignment is a copy, which may cross devices.
            given = [given[0], *(_tensors(args[2:]) if any(x.dim() for x in indices) else ())]
        places = {_place(x) for x in given if x.dim() or _place(x) != CPU}
        if len(places) > 1 or (name.endswith("_") and name[-2] != "_" and places - {first}):
            raise DeviceFault(f"mixed devices in {name}: {sorted(map(str, places | {first}))}")
        return first if name in _INDEXING or not places else places.pop()

    def _check(self, name, args, kwargs, given):
        if name in ("numpy", "__array__") and not kwargs.get("force"):
            raise DeviceFault(f"numpy() of a tensor on {self.kind}")
        if (generator := kwargs.get("generator")) and getattr(generator, "kind", "") != self.kind:
            raise DeviceFault(f"mixed devices in {name}: the generator is the CPU's")
        if self.capturing and (name in _HOST_READS or (name == "where" and len(args) == 1)):
            raise DeviceFault(f"{name} reads on the host during capture")
        if self.capturing and generator:
            raise DeviceFault("a generator that the graph does not know, during capture")
        if self.capturing and name == "new_tensor":
            self._transfer(self.kind)
        # These two are missing in torch 2.11.
        if self.kind == "mps" and torch.is_grad_enabled() and any(x.requires_grad for x in given):
            direct = name == "cdist" and kwargs.get("compute_mode") != "use_mm_for_euclid_dist"
            if direct or kwargs.get("antialias"):
                raise DeviceFault(f"MPS has no backward pass for {name}")

    def _mark(self, found, place):
        for x in _tensors(found) if place.type == self.kind else ():
            if self.kind == "mps" and x.dtype == torch.float64:
                raise DeviceFault("MPS has no float64")
            if place.index >= self.cards:
                raise DeviceFault(f"there is no {place}")
            for storage in map(_storage, (x, x._indices()) if x.is_sparse else (x,)):
                if not hasattr(storage, "simulated") and hasattr(self._thread, "pool"):
                    self._thread.pool.append(weakref.ref(storage))
                storage.simulated = place
        return found

    @contextmanager
    def _own_draws(self):
        hosts = torch.get_rng_state()
        torch.set_rng_state(self.generator.get_state())
        try:
            yield
        finally:
            self.generator.set_state(torch.get_rng_state())
            torch.set_rng_state(hosts)

    @contextmanager
    def capture(self, *_):
        """As in `torch.cuda.graph`, but the work is done."""
        with mock.patch.object(self, "capturing", True):
            yield

    @contextmanager
    def pool(self):
        """As in torch.compile's warm-up of a CUDA graph: what this thread makes must not stay."""
        self._thread.pool = made = []
        yield
        del self._thread.pool
        gc.collect()
        if any(storage() is not None for storage in made):
            raise DeviceFault("a tensor stays in the graph's memory pool")

    def synchronize(self, *_):
        if self.capturing:
            raise DeviceFault("synchronize during capture")

    def in_thread(self, run, thread):
        with self:  # a mode belongs to one thread
            run(thread)


def _watched(work, call, *rest):
    """torch switches modes off inside a custom op, so its passes switch the GPU on again."""
    (gpu,) = _running
    if torch._C._len_torch_function_stack():
        return work(call, *rest)
    gpu._mark([x for x in _tensors(rest) if x.dim()], _place(call.query))  # all but the seed
    with gpu:
        return work(call, *rest)


_running = []
_PASSES = (partial(_watched, work) for work in (passes.forward, passes.backward))
_TILED = recomputing_op("watched", *_PASSES, ", Tensor? seed")


def _needs_the_host(index):
    """A list or a CPU tensor has to be copied over, and a mask has to be counted."""
    if isinstance(index, tuple):
        return any(map(_needs_the_host, index))
    if isinstance(index, Tensor):
        return index.dtype == torch.bool or bool(index.dim()) != (_place(index) != CPU)
    return isinstance(index, (list, range))


@contextmanager
def simulated(kind):
    """Inside, the machine has two "cuda" GPUs or one "mps" GPU, and no Triton."""
    gpu, device = Gpu(kind), torch.device(kind)

    class Idle:
        """A stream, an event or a graph. The work is always done at once, so none has any to do."""

        __init__ = wait_stream = record = synchronize = replay = lambda *_, **__: None

        def is_capturing(self):
            return gpu.capturing

    module = {
        "device_count": lambda: gpu.cards,
        "manual_seed": gpu.generator.manual_seed,
        "get_rng_state": lambda _=None: gpu.generator.get_state(),
        "set_rng_state": lambda state, _=None: gpu.generator.set_state(state),
    }
    if kind == "cuda":
        module |= {
            "manual_seed_all": gpu.generator.manual_seed,
            "is_bf16_supported": lambda **_: True,
            "get_device_capability": lambda _=None: (9, 0),
            "get_device_name": lambda _: "simulated",
            "mem_get_info": lambda _: (2**30, 2**30),
            "is_current_stream_capturing": lambda: gpu.capturing,
            "graph": gpu.capture,
            "CUDAGraph": Idle,
            "stream": nullcontext,
            "device": nullcontext,
        }
        module |= dict.fromkeys(("Stream", "current_stream"), Idle)
        idle = "set_device", "reset_peak_memory_stats", "memory_allocated", "max_memory_allocated"
        module |= dict.fromkeys(idle, lambda _: 0)
    accelerator = {
        "current_accelerator": lambda check_available=False: device,
        "is_available": lambda: True,
        "current_stream": Idle,
        "synchronize": gpu.synchronize,
    }
    run = threading.Thread.run
    with ExitStack() as held:
        for owner, replaced in (
            (getattr(torch, kind), module),
            (torch.accelerator, accelerator),
            (torch, {"Generator": _Generator, "Event": Idle}),
            (threading.Thread, {"run": lambda thread: gpu.in_thread(run, thread)}),
            (tiled, {"_op": _TILED}),
            (dispatch, {"_HAS_TRITON": False}),
        ):
            held.enter_context(mock.patch.multiple(owner, **replaced))
        _running.append(gpu)
        held.callback(_running.clear)
        held.callback(call._kept_constants.cache_clear)
        yield held.enter_context(gpu)
