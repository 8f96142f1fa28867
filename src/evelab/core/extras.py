"""Libraries that are installed only on request."""

from importlib.util import find_spec

from evelab.core.errors import InputError


def has_torch() -> bool:
    return find_spec("torch") is not None


def require_torch(name: str) -> None:
    if not has_torch():
        raise InputError(f"training {name} needs PyTorch; install it with: pip install 'evelab[torch]'")
