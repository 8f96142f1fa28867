"""How a network is trained."""

from dataclasses import dataclass
from pathlib import Path

from evelab.core.arguments import with_python_numbers
from evelab.core.errors import require_at_least


@with_python_numbers
@dataclass(frozen=True)
class Training:
    """How a `Network` is trained. What is None follows its published schedule."""

    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    last_epoch: bool = False
    """Train on all traces and keep the last epoch, as published, rather than the best one on validation."""
    device: str = "auto"
    """Such as `cpu` or `cuda`; `auto` takes a GPU if there is one. No GPU has been tested."""
    checkpoints: Path | None = None
    """A folder in which an unfinished training is kept, and from which the same training resumes."""
    whole_traces: bool = False
    """Train on every sample, as published, rather than on those in which shares were found."""

    def __post_init__(self) -> None:
        for name, lowest in (("epochs", 1), ("batch_size", 2), ("learning_rate", 1e-12)):
            if getattr(self, name) is not None:
                require_at_least(name, getattr(self, name), lowest)
