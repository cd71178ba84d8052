"""Each Triton kernel against the numba kernel of its name: on a GPU, or in Triton's interpreter."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F

from graphfill.ops import kernels, shortlist
from graphfill.ops.fused import call
from tests.devices import TRITON_DEVICE

gpu = pytest.importorskip("graphfill.ops.gpu")
PADDING, HEADS, CONTEXT, LISTED = 5, 2, 3, 6
SIZES = [(0, 3), (1, 1), (37, 21), (11, 150), (140, 1)]  # rows and width

# For each kernel, the names of its arguments. The last is what `out` starts as.
ARGUMENTS = {
    "attend": "indptr indices by_row by_source no_entries",
    "attend_backward": "indptr indices by_row by_source weights more_weights no_scores",
    "extend_rows": "indptr indices self_rows no_extended",
    "gather_dot": "indptr indices rows table no_entries",
    "gather_sum": "indptr indices weights table rows",
    "match_listed": "indptr indices weights sources listed index listed_rows context_weights",
    "match_sparse": "indptr indices weights index full_rows context_weights",
    "paired_dots": "table indices more_indices weights",
    "pool": "indptr self_rows indices table pooled",
    "pool_backward": "indptr indices pooled table",
    "pool_listed": "indptr indices weights sources listed index context_weights listed_rows",
    "pool_sparse": "indptr indices weights index context_weights full_rows",
    "row_dots": "table vector by_source",
    "row_dots_backward": "table vector by_source more_vector more_table",
    "scale_groups": "table self_rows bounds factors rows",
    "scale_groups_backward": "table self_rows bounds rows factors",
    "scatter_sum": "indptr indices weights rows table",
}


def random_arguments(rows, width):
    """A padded CSR matrix with empty and long rows, and tensors of the shapes that go with it."""
    torch.manual_seed(rows)
    sources, nodes = rows + 9, min(rows, 7)
    indptr = F.pad((20 * torch.rand(rows) ** 3).long().cumsum(0), (1, 0))
    entries = int(indptr[-1]) + PADDING
    return SimpleNamespace(
        sources=sources,
        indptr=indptr,
        indices=torch.randint(sources, [entries], dtype=torch.int32),
        more_indices=torch.randint(sources, [entries], dtype=torch.int32),
        weights=torch.randn(entries),
        more_weights=torch.randn(entries),
        no_entries=torch.zeros(entries),
        no_extended=torch.zeros(entries + rows, dtype=torch.int32),
        no_scores=torch.zeros(rows + sources),
        self_rows=torch.randint(sources, [rows], dtype=torch.int32),
        by_row=torch.randn(rows),
        by_source=torch.randn(sources),
        rows=torch.randn(rows, width),
        pooled=torch.randn(rows, 2 * width),
        table=torch.randn(sources, width),
        more_table=torch.randn(sources, width),
        vector=torch.randn(width),
        more_vector=torch.randn(width),
        bounds=torch.tensor([0, width // 9, width]),
        factors=torch.randn(rows, 2),
        index=torch.randint(max(rows, 1), [nodes, CONTEXT], dtype=torch.int32),
        context_weights=torch.randn(nodes, HEADS, CONTEXT).relu(),
        full_rows=torch.randn(nodes, HEADS, sources),
        listed=torch.rand(nodes, sources).topk(LISTED).indices.sort().values,
        listed_rows=torch.randn(nodes, HEADS, LISTED),
    )


def test_every_kernel_is_compared():
    assert sorted(ARGUMENTS) == gpu.__all__


def test_the_kernels_compile_for_a_gpu(tmp_path):
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "tests.gpu.compile_kernels"]
    compiled = subprocess.check_output(command, env=environment, text=True).split()
    assert {"_attend", "_gather_sum", "_pool", "_choose", "_pairs", "_walk"} <= set(compiled)


@pytest.mark.parametrize("size", SIZES, ids=str)
@pytest.mark.parametrize("name", ARGUMENTS)
def test_triton_computes_what_numba_does(name, size):
    given = random_arguments(*size)
    if name == "attend":
        given.by_source[::3] = -torch.inf
    expected = [getattr(given, argument) for argument in ARGUMENTS[name].split()]
    found = [x.to(TRITON_DEVICE, copy=True) if torch.is_tensor(x) else x for x in expected]
    call(getattr(kernels, name, None) or getattr(shortlist, name), *expected[:-1], out=expected[-1])
    getattr(gpu, name)(*found)
    torch.testing.assert_close(found, expected, check_device=False, atol=1e-4, rtol=1e-4)
