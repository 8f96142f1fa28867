"""The constants of each way to play the game."""

from dataclasses import dataclass, fields, replace
from typing import Any

from evelab.core.arguments import with_python_numbers
from evelab.core.errors import InputError, require_at_least

MOST_BITS = 128
MOST_BATCH = 1 << 20
_MAY_BE_ZERO = (
    "eve_steps",
    "eve_extra_steps",
    "eve_resets",
    "eve_rounds",
    "patience",
    "bob_threshold",
    "eve_threshold",
)


@with_python_numbers
@dataclass(frozen=True)
class Recipe:
    """The networks, the schedule and the stopping rule of a game. `train` takes each field as an option."""

    name: str
    network: str = "reference"
    bits: int = 16
    key_bits: int = 16
    batch_size: int = 4096
    learning_rate: float = 0.0008
    bob_threshold: float = 0.02
    """Training stops once Bob gets fewer bits wrong than this, and Eve more than `eve_threshold`."""
    eve_threshold: float = 7.7
    max_loops: int = 850_000
    check_every: int = 200
    eve_steps: int = 2
    """For each step of Alice and Bob."""
    eve_extra_steps: int = 2000
    eve_resets: int = 5
    eve_rounds: int = 25
    eve_round_steps: int = 10_000
    averaged_loss: bool = False
    """Whether Eve's error is averaged over 64 examples before Alice and Bob's loss squares it."""
    patience: int = 0
    """Loops without progress after which the networks are drawn afresh. With 0, nothing is ever redrawn."""

    def __post_init__(self) -> None:
        for option in fields(self):
            value = getattr(self, option.name)
            if option.type is int and not isinstance(value, int):
                raise InputError(f"{option.name} must be a whole number, not {value!r}")
            if option.type in (int, float):
                require_at_least(
                    option.name, value, 0 if option.name in _MAY_BE_ZERO else 1 if option.type is int else 1e-12
                )
        if max(self.bits, self.key_bits) > MOST_BITS or self.batch_size > MOST_BATCH:
            raise InputError(
                f"messages and keys have at most {MOST_BITS} bits, and a batch at most {MOST_BATCH:,} examples"
            )
        if self.network not in ("reference", "paper", "pad"):
            raise InputError(f"network must be reference, paper or pad, not {self.network!r}")
        if self.network == "pad" and self.key_bits < self.bits:
            raise InputError(
                f"a one-time pad needs a key as long as the message, not {self.key_bits} bits for {self.bits}"
            )
        if self.eve_threshold >= self.bits:
            raise InputError(
                f"Eve cannot get more than {self.eve_threshold} of {self.bits} bits wrong; lower eve_threshold"
            )


_SHORT_RETRAINING: dict[str, Any] = {
    "eve_extra_steps": 1000,
    "eve_resets": 3,
    "eve_rounds": 10,
    "eve_round_steps": 1000,
}
_PAPER_RULE: dict[str, Any] = {"bob_threshold": 0.05, "eve_threshold": 7.3}
RECIPES = {
    "fast": Recipe(
        "fast",
        batch_size=512,
        learning_rate=0.003,
        max_loops=200_000,
        check_every=100,
        averaged_loss=True,
        patience=1500,
        **_PAPER_RULE,
        **_SHORT_RETRAINING,
    ),
    "reference": Recipe("reference"),
    "paper": Recipe("paper", "paper", **_PAPER_RULE),
    "pad": Recipe(
        "pad",
        "pad",
        batch_size=128,
        learning_rate=0.04,
        max_loops=100_000,
        check_every=250,
        patience=10_000,
        eve_extra_steps=1000,
        eve_resets=0,
        eve_rounds=10,
        eve_round_steps=1000,
        **_PAPER_RULE,
    ),
}


def make_recipe(name: str, **options: Any) -> Recipe:
    """A named recipe with some constants changed; None keeps one. The key and thresholds follow `bits`."""
    if name not in RECIPES:
        raise InputError(f"there is no recipe {name!r}; choose from {', '.join(RECIPES)}")
    base = RECIPES[name]
    given = {option: value for option, value in options.items() if value is not None}
    if unknown := given.keys() - {option.name for option in fields(base)}:
        raise InputError(f"a recipe has no option {', '.join(sorted(unknown))}")
    bits = given.get("bits", base.bits)
    require_at_least("bits", bits, 1)
    scale = bits / base.bits
    scaled = {
        "key_bits": bits,
        "bob_threshold": base.bob_threshold * scale,
        "eve_threshold": base.eve_threshold * scale,
    }
    if name == "fast" and scale > 1:  # wider layers need smaller steps, and more of them
        scaled |= {"learning_rate": base.learning_rate / scale**0.5, "patience": round(base.patience * scale**0.5)}
    return replace(base, **scaled | given)
