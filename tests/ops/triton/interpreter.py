"""Set up a process in which Triton interprets kernels on the CPU, with a GPU's arithmetic.

Triton chooses between compiling and interpreting when it is imported, and the interpreter rewrites
`triton.language` for good. So it gets a process of its own.
"""

import importlib
import os
import traceback
from unittest import mock

import numpy as np


def start():
    os.environ["TRITON_INTERPRET"] = "1"
    import torch
    from triton.runtime import interpreter

    torch.set_num_threads(1)
    np.seterr(all="ignore")
    _add_gpu_arithmetic(interpreter)
    _patch_language_once(interpreter)
    _reduce_bits_at_once(interpreter)
    _poison_fresh_memory(torch)
    _check_addresses(interpreter, torch)


def run_test(module, name, arguments):
    """The traceback, if it fails. Self-checks take seconds here, so only their tests run them."""
    from proattention._ops.triton import selfcheck

    examine = selfcheck._examine if module.endswith("selfcheck") else lambda variant: None
    try:
        with mock.patch.multiple(selfcheck, _examine=examine, _faults={}):
            getattr(importlib.import_module(module), name)(**arguments)
    except BaseException:  # pytest's own failures are no `Exception`
        return traceback.format_exc()
    return None


def _widen(bits):
    return (bits.astype(np.uint32) << 16).view(np.float32)


def _round(data, dropped):
    """float32 with its last bits rounded away, ties to even."""
    bits = np.ascontiguousarray(data, np.float32).view(np.uint32)
    rounded = (bits + ((1 << dropped - 1) - 1) + (bits >> dropped & 1)) >> dropped << dropped
    return np.where(np.isnan(data), np.float32("nan"), rounded.view(np.float32))


def _cut_to_tf32(data):
    return (np.ascontiguousarray(data).view(np.uint32) >> 13 << 13).view(np.float32)


def _add_gpu_arithmetic(interpreter):
    """The interpreter takes bfloat16 for integers, and multiplies float32 in full precision."""
    import triton.language as tl

    builder, handle = interpreter.InterpreterBuilder, interpreter.TensorHandle
    cast, binary = builder.cast_impl, builder.binary_op

    def numbers(x):
        return _widen(x.data) if x.dtype.scalar == tl.bfloat16 else x.data

    def bfloat16(data):
        return handle((_round(data, 16).view(np.uint32) >> 16).astype(np.uint16), tl.bfloat16)

    def cast_impl(self, x, dtype):
        if dtype.scalar == tl.bfloat16:
            return bfloat16(numbers(x))
        return cast(self, handle(numbers(x), tl.float32) if x.dtype == tl.bfloat16 else x, dtype)

    def binary_op(self, a, b, operation):
        if a.dtype.scalar == tl.bfloat16:
            return bfloat16(operation(numbers(a), numbers(b)))
        return binary(self, a, b, operation)

    def create_dot(self, a, b, total, precision, _):
        x, y = (numbers(factor).astype(total.data.dtype) for factor in (a, b))
        if a.dtype.scalar != tl.float32 or precision.name == "IEEE":
            result = x @ y
        elif precision.name == "TF32x3":
            big_x, big_y = _round(x, 13), _round(y, 13)
            result = _cut_to_tf32(x - big_x) @ big_y + big_x @ _cut_to_tf32(y - big_y)
            result += big_x @ big_y
        else:
            result = _cut_to_tf32(x) @ _cut_to_tf32(y)
        return handle(result + total.data, total.dtype.scalar)

    builder.cast_impl, builder.binary_op, builder.create_dot = cast_impl, binary_op, create_dot


def _patch_language_once(interpreter):
    """It does so on every call of a jitted function, which takes most of the time."""
    patch, done, nothing = interpreter._patch_lang, set(), interpreter._LangPatchScope()

    def once(function):
        if function.__module__ not in done:
            done.add(function.__module__)
            patch(function)
        return nothing

    interpreter._patch_lang = once
    # Checks for overflow in a debug build, which double the cost of integer arithmetic.
    type(interpreter.interpreter_semantic).binary_op_sanitize_overflow_impl = lambda *_: None


def _reduce_bits_at_once(interpreter):
    """It would call Python for every element."""
    import triton.language as tl

    usual = interpreter.ReduceOps.apply_impl

    def apply_impl(self, given):
        if self.combine_fn != tl.standard._or_combine:
            return usual(self, given)
        return self.to_tensor(np.bitwise_or.reduce(given[0].handle.data, self.axis), given[0].dtype)

    interpreter.ReduceOps.apply_impl = apply_impl


def _poison_fresh_memory(torch):
    """Whatever a kernel reads without having written it becomes NaN."""
    for name in ("new_empty", "new_empty_strided"):

        def allocate(self, *arguments, original=getattr(torch.Tensor, name), **options):  # noqa: B008
            fresh = original(self, *arguments, **options)
            real = type(fresh) is torch.Tensor and fresh.is_floating_point()
            return fresh.fill_(float("nan")) if real else fresh

        setattr(torch.Tensor, name, allocate)


def _check_addresses(interpreter, torch):
    """Each load and store must stay within one of the tensors that the kernel was given."""
    builder, start_grid, extents = (
        interpreter.InterpreterBuilder,
        interpreter.GridExecutor.__call__,
        [],
    )

    def collect(argument):
        if isinstance(argument, tuple):
            for part in argument:
                collect(part)
        elif torch.is_tensor(argument):
            last = sum((n - 1) * s for n, s in zip(argument.shape, argument.stride(), strict=True))
            extents.append((argument.data_ptr(), argument.data_ptr() + last * argument.itemsize))

    def run_grid(self, *arguments, **options):
        extents.clear()
        collect(arguments)
        return start_grid(self, *arguments, **options)

    def checked(access, pointers_at, mask_at):
        def check(self, *arguments):
            used = arguments[pointers_at].data[arguments[mask_at].data.astype(bool)]
            if used.size:
                low, high = int(used.min()), int(used.max())
                assert any(first <= low and high <= last for first, last in extents), (
                    "out of bounds"
                )
            return access(self, *arguments)

        return check

    interpreter.GridExecutor.__call__ = run_grid
    builder.create_masked_load = checked(builder.create_masked_load, 0, 1)
    builder.create_masked_store = checked(builder.create_masked_store, 0, 2)
    builder.create_atomic_rmw = checked(builder.create_atomic_rmw, 1, 3)
