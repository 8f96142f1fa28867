"""What a model was fitted on, and whether it may be scored on some target."""

import hashlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from evelab.algorithms.algorithm import Algorithm
from evelab.algorithms.catalogue import algorithm_of, for_target
from evelab.algorithms.targets import TARGETS, Target
from evelab.core.errors import InputError
from evelab.preparation.layout import Layout
from evelab.traces.dataset import TraceSet

PROBED_TEXTS = 256
PROBED_PARTS = 64


@dataclass(frozen=True)
class Origin:
    """What a model was fitted on."""

    traces: int | None = None
    dataset: str | None = None
    byte: int | None = None
    target: str | None = None
    target_digest: str | None = None
    """From `digest_of`, for a user's target. Files before version 0.3.0 have only its name."""
    layout: Layout | None = None
    is_vetted: bool = False
    """Whether `train` made sure that it does not merely recall its profiling key."""

    def settings(self) -> dict[str, Any]:
        """The digest stands apart, where versions that do not know it do not look."""
        facts = asdict(self)
        return {"target_digest": facts.pop("target_digest"), "origin": facts}

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Self:
        facts = dict(settings["origin"])
        layout = facts.pop("layout", None)
        return cls(**facts, target_digest=settings.get("target_digest"), layout=layout and Layout(**layout))

    @property
    def built_in_target(self) -> Target | None:
        """A user's may have the same name."""
        return TARGETS.get(self.target or "") if self.target_digest is None else None

    def _require_algorithm(self, name: str, algorithm: Algorithm) -> None:
        """Refuse a model of one of evelab's own targets under another cipher, or in the other direction.

        Args:
            name: the model's, for the message.
        """
        fitted_on = self.built_in_target
        if fitted_on and (algorithm.is_custom or fitted_on not in algorithm.named_targets.values()):
            own = algorithm_of(fitted_on)
            raise InputError(
                f"{name} is of the target {self.target} of {own}, and these traces are taken for {algorithm.name}; "
                f"give --algorithm {own} and no target of your own, or train another model"
            )

    def require_target(self, name: str, algorithm: Algorithm, target: Target, data: TraceSet) -> None:
        """Refuse a model that would show nothing, and so pass for a sign that nothing leaks.

        Args:
            target: the one that was asked for, or the default. Among a cipher's own, a model is scored on its own.
        """
        self._require_algorithm(name, for_target(algorithm, target) if target.is_custom else algorithm)
        if self.target is None or self.built_in_target:
            return
        cure = "give that with --algorithm MODULE:NAME, or in Python with target="
        if not target.is_custom:
            if self.target_digest is None and self.target in (own.name for own in algorithm.named_targets.values()):
                return  # of a user's `Algorithm`
            raise InputError(f"{name} is of your own target {self.target!r}, and not of {algorithm.name}; {cure}")
        digest = digest_of(target, data)
        if not (digest == self.target_digest if digest and self.target_digest else target.name == self.target):
            raise InputError(
                f"{name} is of a target {self.target!r} whose values are not those of this {target.name!r}; {cure}"
            )


def digest_of(target: Target, data: TraceSet) -> str | None:
    """Of a user's target's values on fixed texts, as wide as the data's. Empty if it takes no such texts."""
    if not target.is_custom:
        return None
    width = data.public(target).shape[1]
    # Column by column, so that spare bytes at the end of the texts change nothing.
    texts = np.frombuffer(hashlib.shake_128(b"evelab").digest(width * PROBED_TEXTS), np.uint8).reshape(width, -1).T
    digest = hashlib.sha256(f"{target.field} {target.guesses}".encode())
    try:
        for part in range(min(target.parts, PROBED_PARTS)):
            for guess in (0, target.guesses // 3, target.guesses - 1):
                values = target.value(np.array(texts, order="C"), part, guess)
                digest.update(np.asarray(values).astype("<u8").tobytes())
    except Exception:  # the texts of a device may be of a special form
        return ""
    return digest.hexdigest()[:12]
