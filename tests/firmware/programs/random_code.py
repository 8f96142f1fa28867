"""python random_code.py m4|rv32 [SEED] prints functions of random instructions, as assembly.

Each is called as f(out[128], key[128], random[512]). It fills the registers from `key`, may load from and store to
`random`, and leaves the registers in `out`. `one_*` try a single form of instruction, and `mixed_*` many in a row.
"""

import random
import re
import sys

SIZES = ("add16", "add8", "sub16", "sub8", "asx", "sax")
LOGIC = ("and", "orr", "eor", "bic", "orn", "add", "sub", "adc", "sbc", "rsb")
LOADS = ("ldr", "ldrh", "ldrsh", "ldrb", "ldrsb", "str", "strh", "strb")
HALVES = ("bb", "bt", "tb", "tt")
CORTEX_M = [
    *(f"{name}{{s}}{{c}} {{r}}, {{r}}, {last}" for name in LOGIC for last in ("{r}", "{r}, {shift}", "#{wide}")),
    *(f"{name}{{narrow}} {{l0}}, {{l0}}, {{l}}" for name in ("and", "orr", "eor", "bic", "adc", "sbc", "mul")),
    *(f"{name}{{narrow}} {{l0}}, {{l0}}, {{l}}" for name in ("lsl", "lsr", "asr", "ror")),
    *(f"{name}{{narrow}} {{l}}, {{l}}, {last}" for name in ("add", "sub") for last in ("{l}", "#{0-7}")),
    *(f"{name}{{narrow}} {{l}}, #{{0-255}}" for name in ("add", "sub", "mov")),
    *(f"{name}{{narrow}} {{l}}, {{l}}" for name in ("mvn", "neg")),
    *(f"{name}{{s}}{{c}} {{r}}, {{r}}, {last}" for name in ("lsl", "lsr", "asr", "ror") for last in ("{r}", "#{1-31}")),
    *(f"{name}{{narrow}} {{l}}, {{l}}, #{{1-31}}" for name in ("lsl", "lsr", "asr")),
    "asr{s}{c} {r}, {r}, #32",
    "lsr{narrow} {l}, {l}, #32",
    *(f"{name}{{s}}{{c}} {{r}}, {last}" for name in ("mov", "mvn") for last in ("{r}", "#{wide}", "{r}, {shift}")),
    *(
        f"{name}{{c}} {{r}}, {last}"
        for name in ("cmp", "cmn", "tst", "teq")
        for last in ("{r}", "{r}, {shift}", "#{wide}")
    ),
    *(f"{name}{{c}} {{r}}, {{r}}" for name in ("clz", "rbit", "rev", "rev16", "revsh", "rrx", "rrxs", "add")),
    *(f"{name}{{c}} {{r}}, #{{0-65535}}" for name in ("movw", "movt")),
    *(f"{name}{{c}} {{r}}, {{r}}, #{{0-4095}}" for name in ("addw", "subw")),
    *(f"{name}{{c}} {{r}}, {{r}}, {{field}}" for name in ("bfi", "ubfx", "sbfx")),
    "bfc{c} {r}, {field}",
    *(f"{sign}xt{size}{{c}} {{r}}, {{r}}{{turn}}" for sign in "su" for size in ("b", "h", "b16")),
    *(f"{sign}xta{size}{{c}} {{r}}, {{r}}, {{r}}{{turn}}" for sign in "su" for size in ("b", "h", "b16")),
    *(f"{kind}{size}{{c}} {{r}}, {{r}}, {{r}}" for kind in ("s", "u", "sh", "uh", "q", "uq") for size in SIZES),
    "ssat16{c} {r}, #{1-16}, {r}",
    "usat16{c} {r}, #{0-15}, {r}",
    *(f"{name}{{c}} {{r}}, {{r}}, {{r}}" for name in ("mul", "sdiv", "udiv", "sel", "usad8", "smmul", "smmulr")),
    *(f"{name}{{c}} {{r}}, {{r}}, {{r}}" for name in ("qadd", "qsub", "qdadd", "qdsub", "smulwb", "smulwt")),
    *(f"{name}{{c}} {{r}}, {{r}}, {{r}}" for name in ("smuad", "smuadx", "smusd", "smusdx")),
    *(f"smul{halves}{{c}} {{r}}, {{r}}, {{r}}" for halves in HALVES),
    *(f"smla{halves}{{c}} {{r}}, {{r}}, {{r}}, {{r}}" for halves in (*HALVES, "wb", "wt", "d", "dx")),
    *(f"{name}{{c}} {{r}}, {{r}}, {{r}}, {{r}}" for name in ("mla", "mls", "usada8", "smlsd", "smlsdx")),
    *(f"{name}{{c}} {{r}}, {{r}}, {{r}}, {{r}}" for name in ("smmla", "smmlar", "smmls", "smmlsr")),
    *(
        f"{name}{{c}} {{two}}, {{r}}, {{r}}"
        for name in ("umull", "smull", "umlal", "smlal", "umaal", "smlsld", "smlsldx")
    ),
    *(f"smlal{halves}{{c}} {{two}}, {{r}}, {{r}}" for halves in (*HALVES, "d", "dx")),
    "pkhbt{c} {r}, {r}, {r}, lsl #{0-31}",
    "pkhtb{c} {r}, {r}, {r}, asr #{1-32}",
    *(f"ssat{{c}} {{r}}, #{{1-32}}, {{r}}{shift}" for shift in ("", ", lsl #{1-31}", ", asr #{1-31}")),
    *(f"usat{{c}} {{r}}, #{{0-31}}, {{r}}{shift}" for shift in ("", ", lsl #{1-31}", ", asr #{1-31}")),
    *(f"{name}{{c}} {{r}}, {place}" for name in LOADS for place in ("[r7, #{-40-40}]", "[r7, #{word}]")),
    *(f"{name}{{c}} {{r}}, {place}" for name in LOADS for place in ("[r7, #{-8-8}]!", "[r7], #{-8-8}")),
    *(f"and r6, {{r}}, #15; {name}{{c}} {{r}}, [r7, r6{shift}]" for name in LOADS for shift in ("", ", lsl #2")),
    *(
        f"bic r7, #3; {name}{{c}} {{two}}, {place}"
        for name in ("ldrd", "strd")
        for place in ("[r7, #{word}]", "[r7, #-8]!")
    ),
    *(f"bic r7, #3; {name}{{c}} {{two}}, [r7], #8" for name in ("ldrd", "strd")),
    *(f"bic r7, #3; {name}{{c}} r7{back}, {{list}}" for name in ("ldm", "stm", "ldmdb", "stmdb") for back in ("", "!")),
    *(f"mov r6, r7; bic r6, #3; {name}{{c}} r6, {{{{r0, r6, r8}}}}" for name in ("ldm", "ldmdb")),
    *(f"mov r6, r7; bic r6, #3; ldrd{{c}} {pair}, [r6]" for pair in ("r6, r0", "r0, r6")),
    "mov r6, r7; bic r6, #3; ldm{c} r6, {{r0, r6}}",
    "mov r6, r7; bic r6, #3; ldm r6, {{r6, r8}}",
    "push {{r0, r3, r9}}; pop {{r1, r2, r4}}",
    "ldr{c} {r}, ={0-4294967295}",
    "adr {r}, 1f; 1:",
    "vmov{c} s{0-3}, {r}",
    "vmov{c} {r}, s{0-3}",
    "vmov{c} {two}, d1",
    "vmov{c} d0, {r}, {r}",
    "vmov{c} {two}, s1, s2",
    "vmov{c} s1, s2, {r}, {r}",
    "vmov{c}.f32 s{0-3}, s{0-3}",
    *(f"bic r7, #3; {name}{{c}} {what}, [r7, #{{word}}]" for name in ("vldr", "vstr") for what in ("s{0-3}", "d1")),
    *(
        f"bic r7, #3; {name}{{c}} r7!, {{{{{what}}}}}"
        for name in ("vldm", "vstm", "vldmdb", "vstmdb")
        for what in ("s0-s2", "d0-d1")
    ),
    *(f"vpush {{{{{what}}}}}; pop {{{{r0-r3}}}}" for what in ("s0-s3", "d0-d1")),
    *(f"push {{{{r0-r3}}}}; vpop {{{{{what}}}}}" for what in ("s0-s3", "d0-d1")),
    "vpush {{s0-s2}}; vpop {{s1-s3}}",
    "bic r7, #3; ldrex r0, [r7]; strex r1, r2, [r7]",
    "mrs r6, apsr; and r6, #0xf0000000",
    "cpsid i; dsb; isb; dmb; cpsie i",
    "nop{c}",
    "nop{c}.w",
    "b{any} 1f; eor r0, r1; 1:",
    "and r6, {r}, #1; cbz r6, 1f; add r0, r1; 1: cbnz r6, 2f; add r2, r3; 2:",
    "and r6, {r}, #7; 1: add r0, r0, r1; subs r6, #1; bpl 1b",
    "and r6, {r}, #1; tbb [pc, r6]; 1: .byte (2f - 1b) / 2, (3f - 1b) / 2; 2: eor r0, r1; 3:",
    "and r6, {r}, #1; tbh [pc, r6, lsl #1]; 1: .short (2f - 1b) / 2, (3f - 1b) / 2; 2: eor r0, r1; 3:",
    "bl{c} leaf",
    "bl early",
]
CORTEX_M_FRAME = """
    .syntax unified
    .thumb
    .fpu fpv4-sp-d16
    .type leaf, %function
leaf: eor r0, r0, r1, ror #3; bx lr
    .type early, %function
early: push {r4, lr}; cmp r0, r1; it lo; poplo {r4, pc}; pop {r4, lr}; cmp r2, r3; it lo; bxlo lr; add r0, r2; bx lr
    .type enter, %function
enter: add r7, r2, #256; vldr d0, [r1, #64]; vldr d1, [r1, #72]; mov r12, r1
    ldm r12!, {r0-r3}; uadd8 r4, r0, r1; adds r4, r2, r3; ldm r12, {r0-r6, r8-r12}; bx lr
    .type leave, %function
leave: push {r7}; ldr r7, [sp, #4]; stm r7!, {r0-r6, r8-r12}; vstr d0, [r7, #32]; vstr d1, [r7, #40]
    mov r0, #0; it mi; orrmi r0, #1; it eq; orreq r0, #2; it cs; orrcs r0, #4; it vs; orrvs r0, #8
    mov r1, #-1; mov r2, #0; sel r1, r1, r2; pop {r2}; stm r7, {r0-r2}; add sp, #4; pop {r4-r11, pc}
"""
CONDITIONS = [("eq", "ne"), ("cs", "cc"), ("mi", "pl"), ("vs", "vc"), ("hi", "ls"), ("ge", "lt"), ("gt", "le")]

RV32 = [
    *(f"{name} {{r}}, {{r}}, {{r}}" for name in ("add", "sub", "and", "or", "xor", "sll", "srl", "sra", "slt", "sltu")),
    *(f"{name} {{r}}, {{r}}, {{r}}" for name in ("mul", "mulh", "mulhu", "mulhsu", "div", "divu", "rem", "remu")),
    *(f"{name} {{r}}, {{r}}, {{-2048-2047}}" for name in ("addi", "andi", "ori", "xori", "slti", "sltiu")),
    *(f"{name} {{r}}, {{r}}, {{0-31}}" for name in ("slli", "srli", "srai")),
    *(f"{name} {{r}}, {{0-1048575}}" for name in ("lui", "auipc")),
    *(f"c.{name} {{l}}, {{l}}" for name in ("add", "sub", "and", "or", "xor", "mv")),
    *(f"c.{name} {{l}}, {{1-31}}" for name in ("slli", "srli", "srai", "lui")),
    *(f"c.{name} {{l}}, {{-32-31}}" for name in ("addi", "andi", "li")),
    "lui {l}, {1048544-1048575}",
    *(f"{name} {{r}}, {{word}}(s1)" for name in ("lw", "sw")),
    *(f"{name} {{r}}, {{-40-40}}(s1)" for name in ("lw", "lh", "lhu", "lb", "lbu", "sw", "sh", "sb")),
    *(f"andi a5, {{r}}, 28; add a5, a5, s1; {name} {{l}}, 0(a5)" for name in ("lw", "lh", "lbu", "sw", "sh", "sb")),
    "addi sp, sp, -64; sw {r}, 44(sp); addi a5, sp, 40; lw a5, 4(a5); lw {l}, 44(sp); addi sp, sp, 64",
    *(f"{name} {{r}}, {{r}}, 1f; xor a0, a0, a1; 1:" for name in ("beq", "bne", "blt", "bge", "bltu", "bgeu")),
    *(f"andi a5, {{r}}, 1; {name} a5, 1f; xor a0, a0, a1; 1:" for name in ("beqz", "bnez")),
    "andi a5, {r}, 7; 1: add a0, a0, a1; addi a5, a5, -1; bgez a5, 1b",
    "andi a5, {r}, 2; lla t0, 1f; add t0, t0, a5; jr t0; 1: c.add a0, a1; c.xor a0, a2",
    "jal leaf",
    "lla a5, leaf; jalr a5",
    "jal t0, 1f; j 2f; 1: addi a0, a0, 1; jr t0; 2:",
    "fence; nop",
]
RV32_REGISTERS = ["a0", "a1", "a2", "a3", "a4", "a5", "s0", "t0", "t1", "t6", "s7"]
RV32_FRAME = "\n".join(
    [
        "    .type leaf, %function\nleaf: xor a0, a0, a1; ret",
        "    .type enter, %function\nenter: mv t4, a0; mv t5, a1; addi s1, a2, 256",
        *(f"    lw {name}, {4 * place}(t5)" for place, name in enumerate(RV32_REGISTERS)),
        "    ret\n    .type leave, %function\nleave:",
        *(f"    sw {name}, {4 * place}(t4)" for place, name in enumerate(RV32_REGISTERS)),
        "    jr t3",
    ]
)


def by_number(name):
    return len(name), name


class Filler:
    """Chooses what stands in the braces of a form."""

    def __init__(self, chance, is_arm, condition=""):
        self.chance = chance
        self.condition = condition
        self.low = ["r0", "r1", "r2", "r3", "r4", "r5"] if is_arm else RV32_REGISTERS[:7]
        self.registers = [*self.low, "r6", "r8", "r9", "r12"] if is_arm else [*RV32_REGISTERS, "zero"]
        self.registers = chance.sample(self.registers, 5)  # so that they often meet
        self.l0 = chance.choice(self.low)

    def __getitem__(self, name):
        pick = self.chance.choice
        between = self.chance.randint
        if ends := re.fullmatch(r"(-?\d+)-(\d+)", name):
            low, high = map(int, ends.groups())
            return pick([low, high, *(between(low, high) for _ in range(4))])
        start = between(0, 31)
        byte = between(1, 255)
        return {
            "c": self.condition,
            "any": pick(pick(CONDITIONS)),
            "s": pick(["", "s"]),
            "narrow": self.condition or "s",
            "r": pick(self.registers),
            "l": pick(self.low),
            "l0": self.l0,
            "two": ", ".join(self.chance.sample(self.registers, 2)),
            "list": f"{{{', '.join(sorted(self.chance.sample(self.registers, 3), key=by_number))}}}",
            "shift": pick([f"{kind} #{between(1, 31)}" for kind in ("lsl", "lsr", "asr", "ror")] + ["rrx", "asr #32"]),
            "wide": pick(
                [byte, byte * 0x10001, byte * 0x1000100, byte * 0x1010101, byte << 24, byte << between(1, 24)]
            ),
            "field": f"#{start}, #{between(1, 32 - start)}",
            "turn": pick(["", ", ror #8", ", ror #16", ", ror #24"]),
            "word": 4 * between(0, 10),
        }[name]


def filled(form, chance, is_arm, condition=""):
    filler = Filler(chance, is_arm, condition)
    return re.sub(r"\{\{|\}\}|\{([^{}]+)\}", lambda found: str(filler[found[1]]) if found[1] else found[0][0], form)


def is_conditional(form):
    return "{c}" in form or "{narrow}" in form


def it_block(forms, chance):
    """What must come before a form, such as the making of an index, stays outside the block."""
    pair = chance.sample(chance.choice(CONDITIONS), 2)
    sides = [0, *(chance.randrange(2) for _ in forms[1:])]
    lines = [filled(form, chance, True, pair[side]) for form, side in zip(forms, sides, strict=True)]
    before, _, lines[0] = lines[0].rpartition("; ")
    return "; ".join([before, f"it{''.join('te'[side] for side in sides[1:])} {pair[0]}", *lines])


def function(name, lines, is_arm):
    start = "push {r0, r4-r11, lr}; bl enter" if is_arm else "mv t3, ra; jal enter"
    end = "b.w leave; .ltorg" if is_arm else "j leave"
    return "\n    ".join([f"    .global {name}\n    .type {name}, %function\n{name}:", start, *lines, end])


def functions(is_arm, seed, repeats=3, mixed=40):
    chance = random.Random(seed)
    forms = CORTEX_M if is_arm else RV32
    yield CORTEX_M_FRAME if is_arm else RV32_FRAME
    for number, form in enumerate(forms):
        for repeat in range(repeats):
            in_block = repeat % 3 == 2 and is_conditional(form)
            line = it_block([form], chance) if in_block else filled(form, chance, is_arm)
            yield function(f"one_{number}_{repeat}", [line], is_arm)
    plain = [form for form in forms if is_conditional(form) and ";" not in form and "bl" not in form]
    for number in range(mixed):
        lines = [
            it_block(chance.choices(plain, k=chance.randint(1, 4)), chance)
            if is_arm and chance.random() < 0.2
            else filled(chance.choice(forms), chance, is_arm)
            for _ in range(25)
        ]
        yield function(f"mixed_{number}", lines, is_arm)


if __name__ == "__main__":
    print("\n".join(functions(sys.argv[1] == "m4", int(sys.argv[2]) if sys.argv[2:] else 0)))
