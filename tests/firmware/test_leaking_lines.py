"""Functions whose right verdict, lines and causes are known."""

import pytest
from emulation import BUILT, COMPILED, ONE_OF_EACH, emulator_of, line_of, marks

import evelab
from evelab.firmware import testing
from evelab.firmware.inputs import draw_inputs

ARGUMENTS = "out[16], key[4]*2, random[20], plaintext[4]"
C = BUILT / "c-m4-O2.elf"


def gadget(cpu, name, arguments=ARGUMENTS, **options):
    return evelab.run_firmware(BUILT / f"gadgets-{cpu}.elf", f"{name}({arguments})", **{"traces": 20_000} | options)


def found(result):
    return {(leak.line, leak.cause) for leak in result.leaks}


def marked(cpu, name, word="LEAKS"):
    return {(line, cause) for line, (first, *causes) in marks(cpu, name).items() if first == word for cause in causes}


@pytest.mark.parametrize("cpu", ["m4", "rv32"])
@pytest.mark.parametrize("name", ["sound", "crossed_operands", "random_delay"])
def test_sound_gadgets_pass(cpu, name):
    result = gadget(cpu, name)
    assert (result.verdict, result.leaks, result.never_ran) == ("no-leak-found", [], [])


@pytest.mark.parametrize(
    ("cpu", "name"),
    [
        *(("m4", name) for name in ("overwrites", "loads_both", "stores_then_loads", "second_operands", "same_byte")),
        *(
            ("m4", name)
            for name in (
                "compares_shares",
                "for_some_plaintexts",
                "pushes_a_share",
                "clears_itself",
                "clears_in_one_arm",
                "passes_a_skipped_move",
            )
        ),
        *(("rv32", name) for name in ("overwrites", "loads_both", "first_operands", "same_word", "shares_meet")),
    ],
)
def test_each_cause_is_named_on_its_line_and_nothing_else(cpu, name):
    result = gadget(cpu, name)
    assert result.verdict == "leaks"
    assert found(result) == marked(cpu, name)
    for line, words in marks(cpu, name).items():
        if words == ["MEETS"]:
            assert result.leaks[0].meets.line == line


@pytest.mark.parametrize(
    ("cpu", "name"),
    [
        *(("m4", name) for name in ("one_bit", "balanced", "biased_mask", "zero_value", "only_if_a_coin_says")),
        ("rv32", "branches_on_the_shares"),
    ],
)
def test_leaks_that_a_plain_test_of_weights_would_miss(cpu, name):
    result = gadget(cpu, name)
    assert marked(cpu, name) <= found(result)
    assert result.leaks[0].line == min(marked(cpu, name))[0]


def test_a_finding_names_its_bit_or_the_weight():
    assert gadget("m4", "one_bit").leaks[0].bit == 13
    assert gadget("m4", "biased_mask").leaks[0].bit is None
    assert gadget("m4", "balanced").leaks[0].bit in (0, 1)


def test_sound_gadgets_raise_no_false_alarm_and_their_p_values_are_not_too_small(monkeypatch):
    monkeypatch.setattr(testing, "LEVEL", 0.2)
    alarms = [bool(gadget("rv32", "random_delay", traces=2400, seed=seed).leaks) for seed in range(20)]
    assert sum(alarms) <= 4


@pytest.mark.parametrize(("name", "reason"), [("one_share", "never uses share 2"), ("no_share", "uses nothing")])
def test_a_call_that_could_not_have_shown_a_leak_does_not_pass(name, reason):
    result = gadget("m4", name)
    assert result.verdict == "inconclusive"
    assert reason in result.doubts[0].reason


def test_shares_that_do_not_add_up_to_the_key_do_not_pass():
    result = gadget("m4", "sound", ARGUMENTS.replace("out[16]", "ciphertext[16]"))
    assert result.verdict == "inconclusive"
    assert "changes with the shares" in result.doubts[0].reason


def test_the_ciphertext_is_public_and_so_is_what_follows_from_it():
    assert gadget("m4", "pads").verdict == "leaks"
    assert gadget("m4", "pads", ARGUMENTS.replace("out[16]", "ciphertext[4]")).verdict == "no-leak-found"


def test_the_key_is_not_public_where_both_texts_spell_it():
    result = gadget("m4", "pads_carelessly", ARGUMENTS.replace("out[16]", "ciphertext[4]"))
    assert marked("m4", "pads_carelessly") <= found(result)


def test_an_output_that_is_the_key_is_not_public():
    result = gadget("m4", "loads_both", "out[4], ciphertext=key[4]*2, random[16]")
    assert result.verdict == "leaks"
    assert "spells bits of the key" in result.notes[0]


def test_order_two_pairs_two_shares_and_not_three():
    assert gadget("m4", "three_shares", "out[16], key[4]*3, random[16]", order=2).verdict == "no-leak-found"
    assert gadget("m4", "two_of_three_meet", "out[16], key[4]*3, random[16]").verdict == "no-leak-found"
    result = gadget("m4", "two_of_three_meet", "out[16], key[4]*3, random[16]", order=2)
    leak = result.leaks[0]
    assert (leak.order, leak.partner.cause) == (2, "bus")
    assert [leak.partner.line, leak.line] == list(marks("m4", "two_of_three_meet"))
    assert {leak.order for leak in gadget("rv32", "sound", order=2).leaks} == {2}


@pytest.mark.parametrize("elf", ONE_OF_EACH, ids=lambda path: path.stem)
def test_constant_time(elf):
    def lines(call, **options):
        result = evelab.run_firmware(elf, call, timing_only=True, **{"traces": 5000} | options)
        assert result.verdict != "inconclusive"
        return found(result)

    assert lines("compare_steadily(key[16], plaintext[16])") == set()
    assert lines("compare_early(key[16], plaintext[16])") >= {(line_of("masking.c", "early exit"), "branch")}
    assert lines("rarely_slow(out[4], key[2])", traces=None) == {(line_of("masking.c", "rare"), "branch")}
    assert lines("prints_its_output(ciphertext[4], text[8], key[8], plaintext[4])") == set()
    assert lines("prints_its_output(out[4], text[8], key[8], plaintext[4])") != set()
    call = "encrypt(ciphertext[16], plaintext[16], schedule)"
    assert lines(call, setup="expand(schedule[176], key[16])") == {(line_of("aes.c", "substitute"), "address")}


def test_a_conditional_move_takes_constant_time_but_not_a_conditional_store_or_a_division():
    assert gadget("m4", "selects", "out[16], key[4], zeros[16]", timing_only=True).verdict == "no-leak-found"
    assert found(gadget("m4", "stores_if", "out[16], key[4], zeros[16]", timing_only=True)) == marked(
        "m4", "stores_if", "TIMING"
    )
    for elf in (C, BUILT / "c-rv32-O2.elf"):
        result = evelab.run_firmware(elf, "divides(key[4], 3329)", timing_only=True, traces=1000)
        assert found(result) == {(line_of("masking.c", "divide"), "operand")}


@pytest.mark.parametrize("elf", ONE_OF_EACH, ids=lambda path: path.stem)
def test_shuffling_with_a_masked_table_has_no_branch_or_address_that_leaks(elf):
    call = "shuffled_layer(out[32], key[16]*2, plaintext[16])"
    result = evelab.run_firmware(elf, call, random="random_byte", timing_only=True, traces=10_000)
    assert result.verdict == "no-leak-found"
    without_masks = evelab.run_firmware(elf, call, random="random_byte:4", timing_only=True, traces=10_000)
    assert (line_of("aes.c", "look up"), "address") in found(without_masks)


@pytest.mark.parametrize("elf", COMPILED, ids=lambda path: path.stem)
def test_the_call_stack_goes_through_inlined_functions(elf):
    leaks = evelab.run_firmware(elf, "outer(out[8], key[4]*2)", traces=1000).leaks
    leak = next(leak for leak in leaks if leak.cause == "value")
    assert [(place.function, place.line) for place in (leak, *leak.stack)] == [
        ("unmasked", line_of("masking.c", "unmask")),
        ("inner", line_of("masking.c", "inline")),
        ("outer", line_of("masking.c", "call")),
    ]


@pytest.mark.parametrize("elf", ONE_OF_EACH, ids=lambda path: path.stem)
def test_a_pass_lists_the_code_that_never_ran(elf):
    def never_ran(mode):
        return evelab.run_firmware(
            elf, f"has_dead_code(out[8], key[16], {mode})", timing_only=True, traces=1000
        ).never_ran

    (part,) = never_ran(0)
    assert part.first_line <= line_of("masking.c", "never") < part.last_line
    assert (part.function, part.calls) == ("has_dead_code", ("report_error",))
    assert all(not part.calls for part in never_ran(3))


def test_a_key_that_the_firmware_refuses_is_left_out_and_named():
    result = evelab.run_firmware(C, "refuses_zeros(out[4], key[4])", timing_only=True, traces=5000)
    assert result.verdict == "no-leak-found"
    assert any(reason.startswith("a key of zeros") for reason in result.not_tested)


@pytest.mark.parametrize("threads", ["1", "3"])
def test_the_result_depends_neither_on_the_stretches_nor_on_the_threads(monkeypatch, threads):
    def leaks():
        return evelab.run_firmware(C, "long_running(out[8], key[4]*2, 200)", traces=20_000).leaks

    whole = leaks()
    assert line_of("language.c", "at last") in {leak.line for leak in whole}
    monkeypatch.setenv("NUMBA_NUM_THREADS", threads)
    monkeypatch.setattr(testing, "STRETCH_ROWS", 100)
    assert leaks() == whole


@pytest.mark.parametrize("elf", COMPILED, ids=lambda path: path.stem)
def test_lanes_meet_again_so_that_a_loops_own_counter_is_not_blamed(elf):
    result = evelab.run_firmware(elf, "sorting(out[64], key[64])", timing_only=True, traces=1000)
    assert result.leaks
    assert line_of("language.c", "count") not in {leak.line for leak in result.leaks}


def test_a_push_puts_its_lowest_register_on_the_bus_first():
    assert gadget("m4", "pushes_a_mask_first").verdict == "no-leak-found"


def timing(elf, call, **options):
    return evelab.run_firmware(elf, call, timing_only=True, traces=5000, **options)


def test_a_conditional_instruction_whose_condition_never_held_never_ran():
    (part,) = gadget("m4", "stores_never", "out[16], key[4], zeros[16]", timing_only=True).never_ran
    assert [part.first_line] == list(marks("m4", "stores_never"))


@pytest.mark.parametrize("elf", ONE_OF_EACH, ids=lambda path: path.stem)
def test_what_stands_in_for_the_hardware_hides_no_leak_and_makes_none(elf):
    assert timing(elf, "after_a_trigger(15, key[1])", constant="raise_trigger=0").verdict == "leaks"
    assert timing(elf, "masks_from_a_pool(key[4], 1)", random="pool").verdict == "leaks"
    assert timing(elf, "masks_from_a_pool(key[4], 0)", random="pool").verdict == "no-leak-found"
    assert timing(elf, "masks_by_pointer(key[4])", random="get_word(buffer[4])").verdict == "no-leak-found"
    with pytest.raises(evelab.InputError, match="say what get_word yields"):
        timing(elf, "masks_by_pointer(key[4])", random="get_word")


def test_constructors_run_unless_they_need_the_hardware():
    result = timing(C, "uses_a_made_table(key[1])")
    assert result.leaks
    assert "the constructor start_the_clock" in result.not_tested[-1]
    # Only the first of the two look-ups would leak with a table of zeros.
    emulator = emulator_of(C, "uses_a_made_table(key[1])")
    machine = emulator.started(draw_inputs(emulator.buffers, [0]))
    assert machine.read(emulator.firmware.symbol("made_at_start").address, 16)[7].tolist() == list(range(16))


@pytest.mark.parametrize("elf", COMPILED, ids=lambda path: path.stem)
def test_the_ciphertext_stays_public_where_the_texts_choose_the_path(elf):
    assert timing(elf, "checks_its_input(ciphertext[4], text[8], key[8], plaintext[4])").leaks == []


@pytest.mark.parametrize(
    ("call", "reason"),
    [("compare_steadily(key[16], ciphertext[16])", "never writes"), ("has_dead_code(out[8], key[16])", "3 arguments")],
)
def test_a_call_with_an_input_left_at_zero_does_not_pass(call, reason):
    result = timing(C, call)
    assert result.verdict == "inconclusive"
    assert reason in result.doubts[0].reason


def test_code_at_zero_has_its_own_lines_and_its_thread_local_variables():
    (leak,) = timing(BUILT / "at-zero.elf", "first(key[1])").leaks
    assert (leak.file, leak.line, leak.function, leak.stack) == (
        "at_zero.c",
        line_of("at_zero.c", "look up"),
        "first",
        (),
    )


@pytest.mark.parametrize("elf", ONE_OF_EACH, ids=lambda path: path.stem)
def test_the_ciphertext_stays_public_where_a_coin_chooses_the_path(elf):
    assert timing(elf, "encrypts_either_way(ciphertext[4], key[8], plaintext[4], random[4])").leaks == []
    setup = "encrypts_either_way(state[4], key[8], plaintext[4], random[4])"
    assert timing(elf, "copies_among_dummies(ciphertext[4], state, random)", setup=setup).leaks == []


def test_code_that_only_a_survey_reached_was_not_tested():
    result = timing(C, "leaks_for_one_plaintext(ciphertext[4], key[4], plaintext[1])")
    assert result.verdict == "no-leak-found"
    assert [part.first_line for part in result.never_ran] == [line_of("masking.c", "seldom")]


def test_a_key_on_which_the_firmware_hangs_is_left_out():
    result = timing(C, "hangs_on_zeros(key[4])", max_instructions=10_000)
    assert result.leaks
    assert sum("no return after 10,000" in reason for reason in result.not_tested) == 2


def test_pairs_raise_no_false_alarm_and_their_p_values_are_not_too_small(monkeypatch):
    monkeypatch.setattr(testing, "LEVEL", 0.2)
    arguments = "out[16], key[4]*3, random[16]"
    alarms = [
        bool(gadget("m4", "three_shares", arguments, order=2, traces=2400, seed=seed).leaks) for seed in range(20)
    ]
    assert sum(alarms) <= 4


@pytest.mark.parametrize("name", ["leaves_by_two_ways", "jumps_far"])
def test_lanes_meet_again_after_a_tail_call_and_a_far_jump(name):
    assert gadget("m4", name).leaks == []


def after_the_toy_cipher(name, **options):
    setup = "toy_cipher(state[32], key[4], random[16], plaintext[4])"
    return gadget("m4", name, "ciphertext[4], state, random", setup=setup, **options)


@pytest.mark.parametrize("seed", range(3))
def test_a_word_is_public_only_if_it_is_so_under_every_mask(seed):
    assert marked("m4", "sometimes_the_key") <= found(after_the_toy_cipher("sometimes_the_key", seed=seed))
    assert after_the_toy_cipher("sometimes_a_dummy", seed=seed).verdict == "no-leak-found"


def test_a_masked_ciphertext_still_gives_its_mask_away_at_order_two():
    name = "key_and_ciphertext_under_one_mask"
    assert after_the_toy_cipher(name).verdict == "no-leak-found"
    pairs = [[leak.partner.line, leak.line] for leak in after_the_toy_cipher(name, order=2).leaks]
    assert list(marks("m4", name)) in pairs


def test_the_shares_of_a_ciphertext_are_no_pair():
    setup = "share_out(state[8], key[4], plaintext[4], random[16])"
    options = {"setup": setup, "order": 2}
    assert gadget("m4", "sound", "ciphertext[4]*2, state, random", **options).verdict == "no-leak-found"
    assert gadget("m4", "sound", "out[8], state, random", **options).verdict == "leaks"
