"""Each `save` replaces only an empty file, or one of its own kind."""

from pathlib import Path

import numpy as np
import pytest

import evelab
from evelab.models.templates.component import Component

STORED = Path(__file__).parent / "stored/version-2"
SAVED = {
    "game": lambda: evelab.cipher.train(bits=4, max_loops=1, eve_extra_steps=1, eve_resets=0),
    "cipher": lambda: evelab.cipher.load(STORED / "pad.safetensors"),
    "share": lambda: evelab.load_model(STORED / "share.safetensors"),
    "share.bin": lambda: evelab.ShareModel.from_component(Component(np.ones((5, 2)), np.ones((2, 256, 2)))),
    "network": lambda: evelab.load_model(STORED / "network.safetensors"),
    "several bytes": lambda: evelab.load_model(STORED / "loop.safetensors"),
    "t-test": lambda: evelab.TTestAccumulator.load(STORED / "t-test.safetensors"),
    "plan.npz": lambda: evelab.plan(1200),
}


@pytest.mark.parametrize("name", SAVED)
def test_save_keeps_any_other_file_unless_it_is_forced(tmp_path, name):
    thing = SAVED[name]()
    path = tmp_path / name
    path.touch()
    thing.save(path)
    thing.save(path)
    for other in (b"a week of traces", (STORED / "snr.safetensors").read_bytes()):
        path.write_bytes(other)
        with pytest.raises(evelab.InputError, match="exists and is not"):
            thing.save(path)
        assert path.read_bytes() == other
    thing.save(path, force=True)
    assert path.read_bytes() != other
