"""A stand-in for a GPU. Its tensors compute on the CPU, but take the code's paths for a GPU, refuse
to mix with CPU tensors as a GPU's do, and count the times that Python would wait for them."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

DEVICE, aten = torch.device("meta"), torch.ops.aten
WAITING = {aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten._unique2}
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}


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


class StandIn(TorchDispatchMode):
    waits = 0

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
        self.waits += kind in WAITING or masked or unsized or leaves

        if target is not None:
            kwargs["device"] = torch.device("cpu")
        plain_args, plain_kwargs = tree_map(
            lambda x: x.near if isinstance(x, Far) else x, (args, kwargs)
        )
        result = function(*plain_args, **plain_kwargs)
        if leaves:
            return result
        if function._schema.is_mutable and result is not None:
            return args[0]
        return tree_map(lambda x: Far(x) if isinstance(x, torch.Tensor) else x, result)
