import numpy as np

from evelab.report import number_rows


def test_the_kernel_spells_numbers_as_python_does(rng, monkeypatch):
    powers = 10.0 ** np.arange(-320, 309)
    edges = [0, -0.0, np.nan, np.inf, -np.inf, 999_999_999.6, 9.9999999996e-5, 1.001953125, 5e-324, 1.7e308]
    columns = [
        np.concatenate([edges, powers, np.nextafter(powers, 0), -powers * rng.random(len(powers))]),
        rng.integers(-(10**10), 10**10, 500) >> rng.integers(0, 33, 500),
        rng.normal(size=3000).astype(np.float32),
        rng.normal(size=3000).round(3),
    ]
    plain = b"".join(number_rows.number_rows(columns))
    assert [line.split(b",")[0] for line in plain.splitlines()[:6]] == [b"0", b"-0", b"", b"", b"", b"1e+09"]
    monkeypatch.setattr(number_rows, "PLAIN_VALUES", 0)
    monkeypatch.setattr(number_rows, "BLOCK_VALUES", 1000)
    assert b"".join(number_rows.number_rows(columns)).splitlines() == plain.splitlines()
