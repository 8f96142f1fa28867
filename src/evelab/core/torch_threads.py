"""How many threads PyTorch gets."""

from collections.abc import Iterator
from contextlib import contextmanager

FEWEST_SHARED_PRODUCTS = 20_000_000
"""In the forward pass of one batch. With fewer, more threads gain little."""


@contextmanager
def torch_threads_for(products: int) -> Iterator[None]:
    """One for a small network. They spin while they wait for each other, which on a busy machine takes far longer."""
    import torch

    asked = torch.get_num_threads()
    torch.set_num_threads(1 if products < FEWEST_SHARED_PRODUCTS else asked)
    try:
        yield
    finally:
        torch.set_num_threads(asked)
