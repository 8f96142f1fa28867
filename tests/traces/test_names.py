import pytest

from evelab.traces.formats.names import labelled_texts, role_of
from evelab.traces.formats.series import series_of

A, B = "c0ffee112233445566778899aabbccdd", "4f0102030405060708090a0b0c0d0e0f"
ROLES = {
    "traces": "traces Trace_Array.npy powerTraces X_train traces_50features input_traces masked_traces waves "
    "traces/*.npy Attack_traces/traces em_traces_v2.npy trace_id_*.csv clock_glitch/traces.npy round1_traces",
    "plaintext": "pt PTs pText lab3_textin plain_text PlainText text_in data_in cipher_input trace_plaintexts.txt "
    "aes128_plaintexts_attack plaintext/* metadata/plaintext pt_fpga.txt",
    "ciphertext": "ct cipher cipher_text.txt textout cipher_output outputs",
    "key": "key raw_key secret_key knownkey keylist AES_KEY cipher_key key_list attack_key masterKey traces/key",
    "masks": "masks mask sbox_masks input_mask",
    "no role": "last_round_key lastRoundKey roundkey round_keys key_schedule subkey key_guess sbox_output sbox_input "
    "masked_plaintext plaintext_xor_key plaintext_hw trace_index mean_trace num_traces trigger_traces public_key "
    "input_voltage output_power_dbm key_length expanded_key faulty_ciphertext round_1_input old/key.txt "
    "wrapped_key key_byte trigger/traces Profiling_traces/desync num_samples sbox/output round10/key",
}


@pytest.mark.parametrize(("role", "name"), [(role, name) for role, names in ROLES.items() for name in names.split()])
def test_a_name_is_read_as_a_whole(role, name):
    assert role_of(name) in ((None, "other") if role == "no role" else (role,))


@pytest.mark.parametrize(
    ("name", "texts"),
    [
        (f"wave_n=3_k={A}_m={B}.csv", {"key": A, "plaintext": B}),
        (f"t7-PT_{A}-CT_{B}.npy", {"plaintext": A, "ciphertext": B}),
        (f"p{A}_c{B}", {"plaintext": A, "ciphertext": B}),
        (f"Plain text: 0x{A}\nKey,{B}", {"plaintext": A, "key": B}),
        (f"round_key={A}_sbox_out={B}", {}),
        (f"trace3_plaintext{A}_key{B}.npy", {"plaintext": A, "key": B}),
        (f"trace_{A}.npy", {}),
    ],
)
def test_a_text_in_a_name_needs_a_label(name, texts):
    assert labelled_texts(name) == texts


@pytest.mark.parametrize(
    "ordered",
    [
        ["t9.csv", "T10.csv", "t011.csv"],
        ["run1/9.npy", "run1/10.npy", "run2/0.npy"],
        ["10-59-58.h5", "10-59-59.h5", "11-00-01.h5"],
        [f"p{A}_c{B}_1.npy", f"p{B}_c{A}_2.npy"],
        [f"{25 - index % 3}C_{index}.csv" for index in range(9)],
        [f"trace_{index:02x}.npy" for index in range(20)],
        ["1700000000000009.npy", "1700000000000010.npy"],
    ],
)
def test_names_that_differ_in_numbers_are_one_series(ordered):
    (series,) = series_of(ordered[::-1]).values()
    assert list(series.members.values()) == ordered


def test_a_stray_letter_does_not_make_numbers_hex():
    assert list(series_of([*(f"t_{index}.npy" for index in range(30)), "t_a.npy"])) == ["t_*.npy", "t_a.npy"]
