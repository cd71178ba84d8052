import pytest
import torch

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
on_each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])

# Without a GPU, `conftest.py` has Triton interpret its kernels on CPU tensors.
TRITON_DEVICE = torch.device("cuda", 0) if torch.cuda.is_available() else torch.device("cpu")
needs_interpreter = pytest.mark.skipif(
    torch.cuda.is_available(), reason="Triton compiles for the GPU here"
)
