"""Libraries that are installed only on request."""

from importlib.util import find_spec

from evelab.core.errors import InputError


def has_torch() -> bool:
    return find_spec("torch") is not None


def require_firmware() -> None:
    if not (find_spec("pypcode") and find_spec("elftools")):
        raise InputError(
            "emulating firmware needs pypcode and pyelftools; install them with: pip install 'evelab[firmware]'"
        )


def require_torch(name: str) -> None:
    if not has_torch():
        raise InputError(f"training {name} needs PyTorch; install it with: pip install 'evelab[torch]'")
