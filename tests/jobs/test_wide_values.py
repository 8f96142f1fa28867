"""Values, texts, keys and masks that are wider than a byte."""

import numpy as np
import pytest

import evelab
from evelab.jobs.train import train

Q = 3329


def coefficient(rows, part):
    return (rows[:, 2 * part].astype(int) | rows[:, 2 * part + 1].astype(int) << 8) % Q


def target(value, parts=1):
    return evelab.Target(
        "Kyber", parts, Q, lambda blocks, part, guess: value(coefficient(blocks, part), guess), coefficient
    )


PRODUCT = target(lambda text, guess: text * guess % Q)
CENTRED = target(lambda text, guess: (text * guess + Q // 2) % Q - Q // 2)


def bits(values, count=12):
    return values[:, None] >> np.arange(count) & 1


def device(rng, value, leak=bits, *, traces=3000, keys=1, widths=(4, 4), noise=0.02, masks=None):
    texts = rng.integers(0, 256, (traces, widths[0]), np.uint8)
    key = rng.integers(0, 256, (keys, widths[1]), np.uint8)
    levels = leak(value.value(texts, 0, coefficient(key, 0)))
    samples = np.pad(levels, ((0, 0), (2, 2))) + rng.normal(0, noise, (traces, levels.shape[1] + 4))
    return evelab.Dataset(evelab.TraceSet(samples, texts, key, masks=masks))


@pytest.mark.parametrize(
    ("value", "keys"), [(PRODUCT, 1), (PRODUCT, 3000), (target(lambda text, guess: (text + guess) % Q), 3000)]
)
def test_twelve_bits_that_leak_give_over_ten(rng, value, keys):
    result = evelab.evaluate(device(rng, value, keys=keys), target=value, runs=20)
    (row,) = result.results
    assert (result.verdict, result.doubts, row.traces_to_disclosure) == ("leaks", [], 1)
    assert 11 < row.perceived_information < np.log2(Q) + 0.01


def test_the_bytes_of_a_negative_number_are_not_counted_twice(rng):
    (row,) = evelab.evaluate(device(rng, CENTRED, lambda value: bits(value, 16)), target=CENTRED, runs=20).results
    assert 11 < row.perceived_information < np.log2(Q) + 0.01


def test_a_value_that_leaks_only_its_weight_is_modelled_by_that(rng):
    data = device(rng, PRODUCT, lambda value: bits(value).sum(axis=1, keepdims=True), keys=3000)
    (row,) = evelab.evaluate(data, target=PRODUCT, runs=20).results
    assert row.perceived_information == pytest.approx(2.7, abs=0.2)


def test_one_bit_of_a_wide_value_is_found_and_its_text_is_not(rng):
    data = device(rng, PRODUCT, lambda value: bits(value)[:, 9:10], noise=2)
    assert evelab.run_leakage(data, target=PRODUCT).search.findings[0].variable == "target 0, byte 1"
    public = data.profiling.with_traces(
        np.unpackbits(data.profiling.plaintext, axis=1) + rng.normal(0, 0.3, (3000, 32))
    )
    # The text is the product under the key 1, so CPA may doubt the stated key.
    assert evelab.evaluate(evelab.Dataset(public), target=PRODUCT, runs=1).verdict != "leaks"


def test_a_saved_model_keeps_every_byte_and_its_predictions_are_scored(rng, tmp_path):
    data = device(rng, PRODUCT)
    model, _ = train(data, evelab.ShareModel(), 0, target=PRODUCT)
    model.save(tmp_path / "wide")
    loaded = evelab.load_model(tmp_path / "wide")
    predictions = loaded.log_proba(data.profiling.traces[2400:])
    np.testing.assert_array_equal(predictions, model.log_proba(data.profiling.traces[2400:]))
    assert [share.facts() for share in loaded.shares] == [share.facts() for share in model.shares]
    assert evelab.score(predictions, data, 0, target=PRODUCT, runs=5).results[0].perceived_information > 11
    assert evelab.evaluate(data, 0, [loaded], target=PRODUCT, runs=5).results[0].perceived_information > 11


def test_texts_and_keys_of_four_kilobytes_under_a_wide_mask(rng):
    masks = rng.integers(0, 4096, 3000, np.uint16)
    options = {"widths": (4096, 4096), "noise": 0.1, "masks": masks}
    data = device(rng, PRODUCT, lambda value: np.hstack([bits(masks), bits(value ^ masks)]), **options)
    result = evelab.evaluate(data, target=PRODUCT, runs=20)
    assert (result.verdict, result.screen[0].order, result.results[0].masks_used) == ("leaks", 2, True)
    assert result.results[0].perceived_information > 10
