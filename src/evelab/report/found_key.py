"""What a search for the key arrived at, in words and JSON."""

from typing import Any

from evelab.algorithms.algorithm import Algorithm
from evelab.attacks.confirmation import FoundKey
from evelab.report.document import counted


def found_key_data(found: FoundKey) -> dict[str, Any]:
    keys = {"key": found.key, "best_key": found.best_key}
    spelled = {name: None if key is None else key.tobytes().hex() for name, key in keys.items()}
    return {**spelled, "keys_tried": found.tried}


def search_sentence(found: FoundKey, algorithm: Algorithm) -> str:
    """It starts in lower case. Only for a search that has a best key."""
    assert found.best_key is not None
    key = found.best_key.tobytes().hex()
    tried = counted(found.tried, "key")
    if found.confirmed:
        return f"the key of {algorithm.name} is {key}. A plaintext and its ciphertext confirm it, after {tried} tried."
    best = f"the best guess at the key of {algorithm.name} is {key}"
    if found.confirmed is None:
        return f"{best}, and it is not confirmed."
    return f"{best}, but the ciphertexts show that it is wrong, as is each of the {tried} tried."
