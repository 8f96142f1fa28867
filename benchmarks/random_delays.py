"""Key bytes under random delays and faint leaks, with few or no options.

    python random_delays.py FOLDER

FOLDER holds dummies-2.npz, dummies-10.npz and undelayed.npz: NewAE's measured traces of an unprotected AES, with one
to three cycles of other traces inserted after 2% or 10% of the cycles, and a second capture without any.
"""

import sys
from pathlib import Path

from common import evelab, header, measured_data, row

FOLDER = Path(sys.argv[1]).resolve()
PUBLIC = measured_data() / "public"
COURSE_KEY = "2b7e151628aed2a6abf7158809cf4f3c"
CONTEST_KEY = "940938a64d18890d79330e86482d96a8"
EM_KEY = "112233445566778899aabbccddeeff00"
LANDMARK = ("--align-on", "2900:3700")


def spelled(options):
    return " ".join(getattr(option, "name", str(option)) for option in options) or "none"


header("capture", "options of cpa", "bytes right", "bytes found", "seconds")
for path, key, *options in [
    (FOLDER / "dummies-2.npz", COURSE_KEY, "--first", 200),
    (FOLDER / "dummies-2.npz", COURSE_KEY, "--first", 50),
    (FOLDER / "dummies-10.npz", COURSE_KEY, "--first", 200, "--align-to", FOLDER / "undelayed.npz"),
    (FOLDER / "dummies-10.npz", COURSE_KEY, "--first", 200),
    (FOLDER / "dummies-10.npz", COURSE_KEY, "--first", 50),
    (PUBLIC / "random-delays.npz", CONTEST_KEY, *LANDMARK),
    (PUBLIC / "random-delays.npz", CONTEST_KEY),
    (PUBLIC / "faint-em.npz", EM_KEY),
]:
    run = evelab("cpa", path, *options)
    best = bytes.fromhex(run.result["best_key"] or "")
    right = sum(ours == theirs for ours, theirs in zip(best, bytes.fromhex(key), strict=False))
    row(path.name, spelled(options), right, sum(part["found"] for part in run.result["bytes"]), run.seconds)

header("random-delays.npz, with its key", "options", "verdict", "bytes that leak", "seconds")
for command, *options in [("evaluate", *LANDMARK), ("evaluate",)]:
    run = evelab(command, PUBLIC / "random-delays.npz", "--key", CONTEST_KEY, *options)
    leaking = {byte for finding in run.result["screen"] for byte in finding["leaking_bytes"]}
    row(command, spelled(options), run.result["verdict"], len(leaking), run.seconds)
