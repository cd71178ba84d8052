"""A stand-in for a GPU. Its tensors compute on the CPU, but take the code's paths for a GPU, and
refuse to mix with CPU tensors as a GPU's do. Triton's kernels run in its interpreter, and a
CUDA graph is a list of the operations that were run while it was captured.

It counts the times that Python would wait for the device and the gradients that would sort, and
records the largest tensor made. New floats start as NaN, so that reading one unset shows.
"""

from contextlib import ExitStack, nullcontext
from functools import partial
from unittest.mock import Mock, patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

DEVICE, aten = torch.device("meta"), torch.ops.aten
WAITING = {aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten._unique2}
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
UNSET = {aten.empty, aten.new_empty, aten.empty_like}


class Far(torch.Tensor):
    @staticmethod
    def __new__(cls, near):
        shape = {"strides": near.stride(), "storage_offset": near.storage_offset()}
        far = torch.Tensor._make_wrapper_subclass(
            cls, near.shape, dtype=near.dtype, device=DEVICE, **shape
        )
        far.near = near
        return far

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, *arguments):
        raise AssertionError("used outside the stand-in")

    def __deepcopy__(self, memo):
        return Far(self.near.clone())


class Graph:
    """As a CUDA graph does, it repeats operations on the same memory with the same scalars."""

    def __init__(self, stand_in):
        self.stand_in, self.operations = stand_in, []

    def capture_begin(self, pool, capture_error_mode):
        self.stand_in.capturing = self

    def capture_end(self):
        self.stand_in.capturing = None

    def replay(self):
        self.stand_in.replays += 1
        for operation, outputs in self.operations:
            results = tree_leaves(operation())
            for output, result in zip(outputs, results):
                output.data.copy_(result)


class StandIn(TorchDispatchMode):
    waits = sorts = replays = largest = 0  # the last in bytes
    capturing = None
    weight_shapes = ()  # a tensor of such a shape, as a gradient is, does not count as the largest

    def __enter__(self):
        from triton.runtime.interpreter import InterpretedFunction

        interpret = InterpretedFunction.run

        def run(kernel, *arguments, **options):
            tensors = [x for x in arguments if isinstance(x, torch.Tensor)]
            assert all(isinstance(x, Far) and x.is_contiguous() for x in tensors)
            launch = partial(interpret, kernel, *map(_near, arguments), **options)
            if self.capturing:
                self.capturing.operations.append((launch, []))
            return launch()

        streams = dict.fromkeys(["Stream", "Event", "current_stream", "graph_pool_handle"], Mock())
        cuda = patch.multiple(
            torch.cuda,
            CUDAGraph=partial(Graph, self),
            stream=nullcontext,
            mem_get_info=lambda: (1, 1),
            **streams,
        )
        self._patches = ExitStack()
        self._patches.enter_context(cuda)
        self._patches.enter_context(patch.object(InterpretedFunction, "run", run))
        return super().__enter__()

    def __exit__(self, *error):
        self._patches.close()
        return super().__exit__(*error)

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs, kind = dict(kwargs or {}), function.overloadpacket
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        fars = [tensor for tensor in tensors if isinstance(tensor, Far)]
        target = kwargs.get("device")
        if not fars and target != DEVICE:
            return function(*args, **kwargs)

        nears = [tensor for tensor in tensors if not isinstance(tensor, Far) and tensor.dim()]
        may_mix = kind is aten.copy_ or (
            kind in INDEXING
            and isinstance(args[0], Far)
            and not any(t is n for t in args[2:3] for n in nears)
        )
        assert may_mix or not (fars and nears), f"{function} mixes devices"
        masked = kind is aten.index and any(
            getattr(index, "dtype", None) == torch.bool for index in args[1]
        )
        unsized = kind is aten.repeat_interleave and kwargs.get("output_size") is None
        leaves = bool(fars) and target not in (None, DEVICE)
        waits = kind in WAITING or masked or unsized or leaves
        assert not (self.capturing and (waits or nears)), f"{function} cannot be captured"
        self.waits += waits
        accumulates = kind in INDEXING and args[3:4] == (True,)
        self.sorts += accumulates or kind is aten.embedding_dense_backward

        if target is not None:
            kwargs["device"] = torch.device("cpu")
        plain_args, plain_kwargs = tree_map(_near, (args, kwargs))
        result = (operation := partial(function, *plain_args, **plain_kwargs))()
        made = [x for x in tree_leaves(result) if isinstance(x, torch.Tensor)]
        if self.capturing and not function.is_view:
            self.capturing.operations.append((operation, made))
        if leaves:
            return result
        if function._schema.is_mutable and result is not None:
            return kwargs.get("out", args[0])
        if kind in UNSET and result.is_floating_point():
            result.fill_(torch.nan)
        if not function.is_view:
            self.largest = max(
                [self.largest, *(x.nbytes for x in made if x.shape not in self.weight_shapes)]
            )
        return tree_map(lambda x: Far(x) if isinstance(x, torch.Tensor) else x, result)


def _near(item):
    return item.near if isinstance(item, Far) else item
