"""The audit's verdicts on weak and sound ciphers, and the time that its chosen-message tests add.

By default only those tests run, on each known cipher and on 40 random sound ones. `--full` runs whole audits, and
200 random sound ciphers.
"""

import sys
import time
from pathlib import Path

import numpy as np
from common import header, row

from evelab import cipher
from evelab.cipher.audit.auditing import CHOSEN_MESSAGES, LADDER, LEVEL
from evelab.cipher.audit.chosen import compare_messages, sweep
from evelab.cipher.audit.source import Source

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from known_ciphers import SOUND, WEAK, random_sound_cipher

FULL = "--full" in sys.argv


def judged(encrypt, bits, key_bits, seed):
    """Whether the cipher is called broken, and the audit's time over that of its other attackers."""
    if not FULL:
        source = Source(encrypt, bits, key_bits, np.random.default_rng(seed))
        pair = compare_messages(source, sweep(source)).pair
        return pair is not None and pair.p_value * len(LADDER) <= LEVEL, np.nan
    started = time.perf_counter()
    audit = cipher.audit(encrypt, bits, key_bits, seed=seed)
    seconds = time.perf_counter() - started
    added = next(attack.seconds for attack in audit.attacks if attack.name == CHOSEN_MESSAGES)
    return audit.verdict == "broken", seconds / (seconds - added)


judged(*SOUND["a pad of one bit"], 0)
drawn = {f"seed {seed}": random_sound_cipher(seed) for seed in range(200 if FULL else 40)}
header("ciphers", "number", "called broken", "median time ratio", "highest", "wrong")
for kind, ciphers in (("weak", WEAK), ("sound", SOUND), ("random sound", drawn)):
    broken, ratios = zip(*(judged(*own, seed) for seed, own in enumerate(ciphers.values())), strict=True)
    wrong = [name for name, called in zip(ciphers, broken, strict=True) if called != (kind == "weak")]
    row(kind, len(ciphers), sum(broken), float(np.median(ratios)), float(max(ratios)), "; ".join(wrong))
