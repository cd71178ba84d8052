"""Compiles the kernels for an H100, which needs no GPU, and prints their names. It is a program of
its own, since Triton cannot both interpret and compile in one process."""

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from graphfill.ops import gpu
from graphfill.sampler.device import neighbors, pairs, random_walks
from graphfill.sampler.device.relation import DeviceRelation
from tests.gpu.test_kernels import ARGUMENTS, random_arguments

POINTERS = {
    torch.float32: "*fp32",
    torch.float64: "*fp64",
    torch.int32: "*i32",
    torch.int64: "*i64",
    torch.bool: "*i1",
}


def compile_only(kernel, *arguments, grid, warmup, **options):
    signature, constants = {}, {}
    for parameter, argument in zip(kernel.params, arguments, strict=True):
        if parameter.is_constexpr or argument is None:
            signature[parameter.name], constants[parameter.name] = "constexpr", argument
        elif torch.is_tensor(argument):
            signature[parameter.name] = POINTERS[argument.dtype]
        else:
            signature[parameter.name] = "i64" if abs(argument) >= 2**31 else "i32"
    triton.compile(ASTSource(kernel, signature, constants), GPUTarget("cuda", 90, 32), options)
    print(kernel.__name__)


if __name__ == "__main__":
    triton.JITFunction.run = compile_only
    torch.Tensor.new_empty = torch.Tensor.new_zeros  # since no kernel fills in its result
    for name, arguments in ARGUMENTS.items():
        given = random_arguments(11, 150)
        getattr(gpu, name)(*(getattr(given, argument) for argument in arguments.split()))
    nodes, key = torch.arange(2, dtype=torch.int32), np.uint64(5**27)
    for weights in (None, torch.arange(1, 7)):
        relation = DeviceRelation(
            torch.tensor([0, 3, 6]), nodes.repeat(3), weights, nodes, nodes, 3
        )
        neighbors.sample_hop(relation, nodes, 2, key)
        pairs.sample_pairs(relation, nodes, nodes.bool(), nodes, torch.zeros(2, 2).long())
        random_walks.random_walks(relation, nodes, 7, key)
