"""Small simulated devices with a known right answer. They are described by what each sample leaks, and share only
AES's S-box and key schedule with evelab."""

import numpy as np
from scipy import ndimage, signal

import evelab
from evelab.algorithms import aes

SHIFT = np.arange(16) * 5 % 16
BITS = np.arange(256)[:, None] >> np.arange(8) & 1


def weight(values):
    return np.bitwise_count(values).astype(float)


def mixed(state):
    def doubled(values):
        return (values << 1) ^ (values >> 7) * np.uint8(27)

    a = state.reshape(-1, 4, 4)
    b, c, d = (np.roll(a, -turn, 2) for turn in (1, 2, 3))
    return (doubled(a) ^ doubled(b) ^ b ^ c ^ d).reshape(-1, 16)


class Rig:
    """White noise, random plaintexts and one key, until a device changes them."""

    def __init__(self, seed, traces=4000, samples=40, noise=1.0, key_length=16):
        self.rng, self.count = np.random.default_rng(seed), traces
        self.key, self.plaintext = self.bytes(key_length)[0], self.bytes()
        self.traces = self.rng.normal(0, noise, (traces, samples))
        self.attack_from = None
        self.recorded = {}
        """Fields that replace the true ones in the data; None leaves one out."""

    def bytes(self, width=16):
        return self.rng.integers(0, 256, (self.count, width), np.uint8)

    @property
    def round_keys(self):
        return aes.round_keys(np.atleast_2d(self.key)).transpose(0, 2, 1)

    def before(self, round):
        """What enters the S-boxes of a round, from 1; after the last round, the ciphertext."""
        keys = self.round_keys
        state = self.plaintext ^ keys[0]
        for index in range(1, round):
            state = aes.SBOX[state][:, SHIFT]
            state = (mixed(state) if index < len(keys) - 1 else state) ^ keys[index]
        return state

    def after(self, round):
        return aes.SBOX[self.before(round)]

    @property
    def ciphertext(self):
        return self.before(len(self.round_keys))

    def add(self, sample, levels):
        levels = np.reshape(levels, (self.count, -1))
        self.traces[:, sample : sample + levels.shape[1]] += levels - levels.mean(axis=0)

    def leak(self, sample, values):
        self.add(sample, weight(values))

    def show_texts(self):
        """Some plaintext bytes leak in samples of their own, which shows that the probe sees the device."""
        self.traces = np.hstack([self.traces, weight(self.plaintext[:, :4]) + self.rng.normal(-4, 1, (self.count, 4))])

    def repeat_inputs(self, *, vary_key=False):
        """As `evelab plan` chooses them."""
        key = None if vary_key else self.key
        inputs = evelab.plan(self.count, key, key_bytes=len(self.key), seed=int(self.rng.integers(1 << 30)))
        self.plaintext = inputs.plaintext
        self.key = inputs.key if vary_key else self.key

    def leak_shares(self, values, first=0, second=20):
        masks = self.bytes(np.reshape(values, (self.count, -1)).shape[1])
        self.leak(first, masks)
        self.leak(second, np.reshape(values, masks.shape) ^ masks)
        return masks

    def dataset(self):
        fields = {"plaintext": self.plaintext, "ciphertext": self.ciphertext, "key": self.key} | self.recorded
        traces = self.traces if self.traces.dtype.kind == "i" else self.traces.astype(np.float32)
        whole = evelab.TraceSet(traces, **fields)
        if self.attack_from is None:
            return evelab.Dataset(whole)
        return evelab.Dataset(whole.take(slice(self.attack_from)), whole.take(slice(self.attack_from, None)))


def _texts(rig):
    return np.hstack([rig.plaintext, rig.ciphertext])


def _spread(rig, levels):
    """Each column as a pulse of some width, somewhere."""
    times = np.arange(rig.traces.shape[1])
    centres = rig.rng.uniform(0, len(times), (levels.shape[1], 1))
    rig.add(0, levels @ np.exp(-0.5 * ((times - centres) / rig.rng.uniform(0.5, 2)) ** 2))


def _unequal_bits(rig):
    return BITS @ rig.rng.uniform(0.4, 1.6, 8)


def _masked_text(rig):
    rig.leak_shares(rig.plaintext, 0, 16)


def _hex_digits(rig):
    digits = np.frombuffer(b"0123456789abcdef", np.uint8)
    rig.leak(0, np.hstack([digits[rig.plaintext >> 4], digits[rig.plaintext & 15]]))


def _masked_table(rig):
    rig.leak_shares(rig.rng.permutation(256).astype(np.uint8)[rig.plaintext], 0, 16)


ORDINARY_LEAKS = {
    "nothing": lambda rig, gain: None,
    "weights": lambda rig, gain: rig.add(0, gain * weight(_texts(rig))),
    "unequal bits, in pulses": lambda rig, gain: _spread(rig, gain * _unequal_bits(rig)[_texts(rig)]),
    "bus transitions": lambda rig, gain: rig.add(0, gain * weight(_texts(rig)[:, 1:] ^ _texts(rig)[:, :-1])),
    "words": lambda rig, gain: _spread(rig, gain * weight(_texts(rig)).reshape(-1, 8, 4).sum(axis=2)),
    "input against output": lambda rig, gain: rig.add(0, gain * weight(rig.plaintext ^ rig.ciphertext)),
    "squared weight": lambda rig, gain: rig.add(0, gain / 4 * (weight(_texts(rig)) - 3) ** 2),
    "saturation": lambda rig, gain: rig.add(0, 2 * gain * np.tanh((_unequal_bits(rig) - 3.5) / 1.5)[_texts(rig)]),
    "serial line": lambda rig, gain: rig.add(
        0, gain * (weight(_texts(rig) ^ _texts(rig) >> 1) + weight(_texts(rig)) % 2)
    ),
    "hex digits": lambda rig, gain: _hex_digits(rig),
    "zero bytes": lambda rig, gain: rig.add(0, 10 * gain * (_texts(rig) == 0)),
    "the previous block's texts": lambda rig, gain: rig.add(
        0, gain * weight(_texts(rig) ^ np.roll(_texts(rig), 1, axis=0))
    ),
    "masked text": lambda rig, gain: _masked_text(rig),
}
ODD_LEAKS = {
    "a table": lambda rig, gain: rig.add(0, gain * rig.rng.normal(size=256)[_texts(rig)]),
    "tables everywhere": lambda rig, gain: rig.add(
        0, gain / 2 * sum(rig.rng.normal(size=(256, 32))[text] for text in rig.plaintext.T[:4])
    ),
    "bits with any sign": lambda rig, gain: rig.add(
        0, gain / 4 * BITS[rig.plaintext].reshape(-1, 128) @ rig.rng.normal(size=(128, 32))
    ),
    "one value stands out": lambda rig, gain: rig.add(0, 12 * (_texts(rig) == rig.rng.integers(0, 256, 32))),
    "another key's S-box": lambda rig, gain: rig.add(
        0, gain * weight(aes.SBOX[rig.plaintext ^ rig.key[:16] ^ rig.rng.integers(1, 256, 16)])
    ),
    "a running sum": lambda rig, gain: rig.add(0, gain * weight(np.cumsum(rig.plaintext, axis=1, dtype=np.uint8))),
    "a masked table": lambda rig, gain: _masked_table(rig),
}


def _repeat(rig, times, *, adjacent):
    rows = np.arange(rig.count) // times
    rig.plaintext = rig.plaintext[rows if adjacent else rig.rng.permutation(rows)]


def _fixed_and_random(rig):
    rig.plaintext[rig.rng.random(rig.count) < 0.5] = rig.plaintext[0]


def _two_sets(rig, profiling_keys):
    rig.attack_from = rig.count * 2 // 3
    rig.key = np.where(np.arange(rig.count)[:, None] < rig.attack_from, profiling_keys, rig.key)
    rig.traces[rig.attack_from :] += 0.3


INPUTS = {
    "two keys": lambda rig: _two_sets(rig, rig.bytes(len(rig.key))[0]),
    "random profiling keys": lambda rig: _two_sets(rig, rig.bytes(len(rig.key))),
    "printable": lambda rig: setattr(rig, "plaintext", 32 + rig.plaintext % 95),
    "a dozen keys": lambda rig: setattr(rig, "key", rig.bytes(len(rig.key))[rig.rng.integers(0, 12, rig.count)]),
    "unused masks": lambda rig: rig.recorded.update(masks=rig.bytes(18)),
    "random": lambda rig: None,
    "each twice": lambda rig: _repeat(rig, 2, adjacent=False),
    "each thrice in a row": lambda rig: _repeat(rig, 3, adjacent=True),
    "fixed and random": _fixed_and_random,
    "counting key": lambda rig: setattr(rig, "key", np.arange(len(rig.key), dtype=np.uint8)),
    "zero key": lambda rig: setattr(rig, "key", rig.key * 0),
    "random keys": lambda rig: setattr(rig, "key", rig.bytes(len(rig.key))),
    "no ciphertexts": lambda rig: rig.recorded.update(ciphertext=None),
}


def _glitches(rig):
    rows = rig.rng.random(rig.count) < 0.01
    rig.traces[rows] += rig.rng.normal(0, 30, rig.traces[rows].shape)


NOISES = {
    "white": lambda rig: None,
    "drift": lambda rig: rig.add(
        0, np.outer(np.cumsum(rig.rng.normal(0, 0.1, rig.count)), np.ones(rig.traces.shape[1]))
    ),
    "heavy tails": lambda rig: rig.add(0, rig.rng.standard_t(2.5, rig.traces.shape)),
    "coloured": lambda rig: rig.add(0, signal.lfilter([1], [1, -0.9], rig.rng.normal(0, 0.6, rig.traces.shape))),
    "hum": lambda rig: rig.add(0, np.outer(rig.rng.normal(0, 4, rig.count), np.ones(rig.traces.shape[1]))),
    "glitches": _glitches,
    "filtered": lambda rig: setattr(rig, "traces", ndimage.gaussian_filter1d(rig.traces, 1.0)),
    "coarse": lambda rig: setattr(rig, "traces", np.rint(rig.traces).astype(np.int8)),
}


REPEATING = {
    "a plan with one key": lambda rig: rig.repeat_inputs(),
    "a plan that varies the key": lambda rig: rig.repeat_inputs(vary_key=True),
}


def seen(seed=0, **options):
    """A device of which only some plaintext bytes leak."""
    rig = Rig(seed, **options)
    rig.show_texts()
    return rig


def clean_device(seed):
    """A random device that leaks no key, with a control; in the odd seeds, half of the inputs repeat.

    Returns its description, whether its public leak is ordinary, its data, and any control capture.
    """
    rng = np.random.default_rng([seed, 1])
    rig = Rig(seed, int(rng.integers(1600, 2200)), 32, key_length=int(rng.choice([16, 16, 16, 24, 32])))
    leaks = ORDINARY_LEAKS | ODD_LEAKS
    designs = REPEATING if seed % 2 else INPUTS
    inputs, leak, noise = (str(rng.choice(list(kinds))) for kinds in (designs, leaks, NOISES))
    if leak == "another key's S-box" and ("keys" in inputs or "varies" in inputs):  # that would depend on the key
        leak = "a table"
    designs[inputs](rig)
    leaks[leak](rig, gain := float(np.exp(rng.uniform(np.log(0.1), np.log(5)))))
    rig.show_texts()
    NOISES[noise](rig)
    control = unprotected(rig) if inputs == "no ciphertexts" else None
    return f"{leak} × {gain:.1f}; {inputs}; {noise}", leak in ORDINARY_LEAKS, rig.dataset(), control


def unprotected(rig):
    """A capture of the same device and key with the protection off."""
    other = Rig(rig.rng.integers(1 << 30), 600, 16)
    other.key = rig.key
    other.leak(0, other.after(1)[:, :2])
    return other.dataset()


def gf_product(first, second):
    first, product = first.copy(), np.zeros_like(first)
    for bit in range(8):
        product ^= first * (second >> bit & 1)
        first = (first << 1) ^ (first >> 7) * np.uint8(27)
    return product


LEAKING, DOUBTFUL = {}, {}


def leaking(variable, round, order, **options):
    """Registers a device with what the search must name first."""
    return lambda build: LEAKING.setdefault(build.__name__, (build, options, (variable, round, order)))


def doubtful(cause, **options):
    return lambda build: DOUBTFUL.setdefault(build.__name__, (build, options, cause))


def built(entry, seed=0):
    build, options, _ = entry
    rig = Rig(seed, **options)
    build(rig)
    return rig.dataset()


@leaking("S-box input 7", 12, 1, key_length=24)
def aes192_last_round(rig):
    rig.leak(9, rig.before(12)[:, 7])


@leaking("S-box output 3", 6, 1)
def one_bit_of_a_middle_round(rig):
    rig.add(30, rig.after(6)[:, 3] >> 5 & 1)


@leaking("S-box input 9", 4, 1)
def a_middle_round_through_a_table(rig):
    rig.add(5, rig.rng.normal(0, 0.6, 256)[rig.after(4)[:, 9]])


@leaking("MixColumns output 6", 2, 1)
def mix_columns(rig):
    rig.leak(5, mixed(rig.after(2)[:, SHIFT])[:, 6])


@leaking("register transition 0 to 15", 5, 1, noise=20)
def hardware_in_the_middle(rig):
    rig.add(11, weight(rig.before(5) ^ rig.before(6)).sum(axis=1))


@leaking("distance between S-box outputs 3 and 14", 1, 1)
def distant_bytes_on_one_bus(rig):
    rig.leak(2, rig.after(1)[:, 3] ^ rig.after(1)[:, 14])


@leaking("distance between S-box outputs 4 and 5", 6, 1)
def a_bus_in_a_middle_round(rig):
    rig.leak(2, rig.after(6)[:, 4] ^ rig.after(6)[:, 5])


@leaking("distance between S-box output and input 4 and 5", 1, 1)
def a_table_lookup_loop(rig):
    rig.leak(2, rig.after(1)[:, 4] ^ rig.before(1)[:, 5])


@leaking("S-box output 0", 1, 1)
def beneath_a_strong_leak_of_the_plaintext(rig):
    rig.add(4, 10 * weight(rig.plaintext[:, 0]) + 0.3 * weight(rig.after(1)[:, 0]))


@leaking("S-box output 0 to 15", 1, 1, noise=2)
def shuffled(rig):
    rig.leak(0, rig.rng.permuted(rig.after(1), axis=1))


@leaking("S-box outputs", 1, 1, noise=27)
def faint_in_every_byte(rig):
    rig.leak(0, rig.after(1))


@leaking("S-box input 2", 10, 1)
def under_hum(rig):
    rig.leak(7, rig.before(10)[:, 2])
    rig.add(0, np.outer(rig.rng.normal(0, 30, rig.count), np.ones(40)))


@leaking("S-box output 1", 3, 1)
def each_input_forty_times_in_a_row_with_drift(rig):
    _repeat(rig, 40, adjacent=True)
    rig.leak(7, rig.after(3)[:, 1])
    rig.add(0, np.outer(np.linspace(0, 3, rig.count), np.ones(40)))


@leaking("inverse S-box output 4", 1, 1)
def decryption_with_only_its_input(rig):
    rig.leak(7, aes.INVERSE_SBOX[rig.ciphertext ^ rig.round_keys[-1]][:, 4])
    rig.recorded = {"plaintext": rig.ciphertext, "ciphertext": None}


@leaking("inverse S-box output", 12, 1, key_length=32)
def aes256_decryption_in_an_inner_round(rig):
    rig.leak(7, rig.before(3)[:, 0])
    rig.recorded = {"plaintext": rig.ciphertext, "ciphertext": rig.plaintext}


@leaking("S-box input 5", 10, 1)
def only_ciphertexts(rig):
    rig.leak(7, rig.before(10)[:, 5])
    rig.recorded = {"plaintext": None}


@leaking("S-box output", 10, 1)
def last_key_addition(rig):
    rig.leak(0, rig.after(10))


@leaking("S-box input 3", 1, 1)
def one_input_under_varying_keys(rig):
    rig.key = rig.bytes()
    rig.leak(0, rig.before(1)[:, 3])


@leaking("round key byte 2", 4, 1)
def key_schedule(rig):
    rig.key = rig.bytes()
    rig.leak(8, rig.round_keys[4][:, 2])


@leaking("S-box inputs", 1, 1)
def zero_values_that_look_like_glitches(rig):
    rig.add(0, 40.0 * (rig.before(1)[:, 4:9] == 0))


@leaking("S-box input", 1, 1)
def glitches_at_any_time_on_a_zero(rig):
    rows = np.flatnonzero((rig.before(1)[:, :6] == 0).any(axis=1))
    rig.traces[rows, rig.rng.integers(0, 40, len(rows))] += rig.rng.choice([-30, 30], len(rows))


@leaking("S-box output 11", 5, 2)
def masked_middle_round(rig):
    rig.leak_shares(rig.after(5)[:, 11])


@leaking("S-box output 0", 1, 2)
def both_shares_in_one_sample(rig):
    rig.leak_shares(rig.after(1)[:, 0], 6, 6)


@leaking("S-box output 0", 1, 2, noise=0.3)
def masked_bit(rig):
    mask = rig.bytes(1)[:, 0] & 1
    rig.leak(0, mask)
    rig.leak(20, mask ^ rig.after(1)[:, 0] & 1)


@leaking("S-box inputs", 1, 2)
def masked_inputs_under_one_key(rig):
    rig.leak_shares(rig.before(1))


@leaking("register transition 2", 10, 2)
def masked_hardware(rig):
    rig.leak_shares((rig.before(10) ^ rig.ciphertext)[:, 2])


@leaking("S-box output 2", 1, 2)
def masked_among_glitches_and_hum(rig):
    rig.leak_shares(rig.after(1)[:, 2])
    NOISES["hum"](rig)
    _glitches(rig)


@leaking("S-box output 2", 1, 2, samples=300, noise=5)
def wide_pulses_in_white_noise(rig):
    mask = rig.bytes(1)[:, 0]
    for sample, share in ((100, mask), (210, mask ^ rig.after(1)[:, 2])):
        rig.add(sample, np.outer(weight(share), np.ones(24)))


@leaking("S-box output 6", 1, 2, noise=4)
def noisy_shares_under_recorded_masks(rig):
    rig.recorded["masks"] = np.hstack([rig.bytes(3), rig.leak_shares(rig.after(1)[:, 6])])


@leaking("S-box input 8", 10, 3, traces=8000, noise=0.4)
def three_shares_in_the_last_round(rig):
    masks = rig.bytes(2)
    rig.leak(3, np.column_stack([masks, rig.before(10)[:, 8] ^ masks[:, 0] ^ masks[:, 1]]))


@doubtful("wrong-key")
def wrong_key(rig):
    rig.leak(0, rig.after(4))
    rig.recorded["key"] = rig.key ^ 1


@doubtful("wrong-key")
def wrong_key_of_a_masked_device_without_ciphertexts(rig):
    rig.leak_shares(rig.after(1)[:, 5])
    rig.recorded = {"key": rig.key ^ 1, "ciphertext": None}


@doubtful("rows-out-of-step")
def a_batch_of_traces_lost(rig):
    rig.leak(0, rig.after(1))
    rig.traces = np.roll(rig.traces, -250, axis=0)


@doubtful("rows-out-of-step")
def masked_and_one_row_early(rig):
    rig.leak_shares(rig.after(1))
    rig.traces = np.roll(rig.traces, -1, axis=0)


@doubtful("rows-out-of-step")
def only_the_plaintext_shows_the_slip(rig):
    rig.leak(0, rig.plaintext)
    rig.traces = np.roll(rig.traces, 3, axis=0)


@doubtful("rows-out-of-step")
def ciphertexts_slip_halfway(rig):
    rig.recorded["ciphertext"] = np.vstack([rig.ciphertext[:2000], np.roll(rig.ciphertext[2000:], 1, axis=0)])


@doubtful("dead-samples")
def dead_stretch(rig):
    rig.traces[:, 20:30] = 0


@doubtful("pinned-samples")
def mostly_clipped(rig):
    rig.traces[:, 10] -= 6
    rig.traces = np.maximum(rig.traces, -5)


@doubtful("too-few-inputs", traces=300)
def few_traces(rig):
    pass


@doubtful("too-few-inputs")
def few_inputs(rig):
    _repeat(rig, 100, adjacent=False)


@doubtful("too-few-inputs")
def a_constant_byte(rig):
    rig.plaintext[:, 15] = 0


@doubtful("too-few-inputs")
def a_constant_byte_under_a_mask_that_leaks(rig):
    rig.plaintext[:, 4] = 7
    rig.recorded["masks"] = rig.bytes(1)
    rig.leak(3, rig.recorded["masks"])


@doubtful("wrong-algorithm")
def blocks_of_eight_bytes(rig):
    rig.recorded = {"plaintext": rig.plaintext[:, :8], "ciphertext": rig.bytes(8), "key": rig.key[:8]}


@doubtful("drift")
def sorted_inputs(rig):
    rig.plaintext[:, 0].sort()


@doubtful("public-or-key")
def one_input_under_one_key(rig):
    rig.key[3] = 0x5A
    rig.leak(0, rig.before(1)[:, 3])


@doubtful("public-or-key")
def one_zero_value_under_one_key(rig):
    rig.key[3] = 0x5A
    rig.add(0, 9.0 * (rig.before(1)[:, 3] == 0))


@doubtful("public-or-key")
def a_table_of_the_plaintext(rig):
    rig.add(0, rig.rng.normal(size=256)[rig.plaintext[:, 1]])


@doubtful("unexplained-masks")
def affine_masks_that_hide_the_value(rig):
    multiplier = np.maximum(rig.bytes(1), 1)
    rig.recorded["masks"] = np.hstack([rig.leak_shares(gf_product(rig.after(1)[:, :1], multiplier)), multiplier])
    rig.add(0, rig.rng.normal(0, 8, rig.traces.shape))
