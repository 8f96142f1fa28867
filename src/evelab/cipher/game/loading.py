"""A cipher from its file."""

from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from evelab.cipher.game.ciphers import Cipher
from evelab.cipher.game.fused import FusedEve, NetworkCipher
from evelab.cipher.game.pad import PadCipher
from evelab.cipher.game.recipes import Recipe
from evelab.cipher.kernel.wiring import Networks
from evelab.core.arrays import FloatArray
from evelab.core.errors import InputError, reading
from evelab.core.extras import require_torch
from evelab.core.store import read_stored


def load(path: str | PathLike[str], *, alice: Any = None, bob: Any = None, eve: Any = None) -> Cipher:
    """Open a saved cipher.

    Args:
        alice, bob, eve: the PyTorch modules that `train` was given. The file holds their weights, and no code.

    >>> import evelab
    >>> evelab.cipher.train(bits=4, max_loops=10, eve_resets=0).save("cipher.safetensors")
    >>> load("cipher.safetensors").bits
    4
    """
    stored = read_stored(Path(path), "cipher")
    given = {name: module for name, module in (("alice", alice), ("bob", bob), ("eve", eve)) if module is not None}

    def gathered(networks: Networks) -> FloatArray:
        parameters = np.zeros(networks.size + 1, np.float32)
        for name, places in networks.places.items():
            if not name.startswith("eve") or "eve.0.weight" in stored.tensors:
                parameters[places] = stored.tensors[name].reshape(places.shape)
        return parameters

    with reading(Path(path), "an evelab cipher file"):
        recipe = Recipe(**stored.settings["recipe"])
        needed = stored.settings.get("modules")
        if set(given) != set(needed or ()):
            arguments = "".join(f", {name}=..." for name in needed or ())
            raise InputError(
                f"{path} was trained with {'PyTorch modules' if needed else 'no modules'} of your own; "
                f"open it in Python with evelab.cipher.load(path{arguments})"
            )
        if needed is not None:
            require_torch("or opening such a cipher")
            from evelab.cipher.game.torch_players import loaded

            return loaded(recipe, given, stored.tensors)
        alone = FusedEve.networks_for(recipe)
        best = FusedEve(alone, gathered(alone)) if "eve.0.weight" in stored.tensors else None
        if recipe.network != "pad":
            return NetworkCipher(recipe, gathered(Networks(recipe.network, recipe.bits, recipe.key_bits)), best)
        pair = np.array([stored.tensors["alice"], stored.tensors["bob"]], np.float32)
        return PadCipher(recipe, pair.reshape(2, 2 * recipe.bits + 1, 2, recipe.bits), best)
