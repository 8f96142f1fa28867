"""Whether the calls could have shown a leak, and what a user may have overlooked in them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from evelab.evidence.doubts import Cause, Doubt
from evelab.firmware.calls import Buffer
from evelab.firmware.emulator import Emulator
from evelab.firmware.inputs import Inputs, draw_inputs
from evelab.firmware.kernel.formats import KEY
from evelab.firmware.stand_ins import ConstantFunction, RandomFunction
from evelab.firmware.tables import RowTable


def doubts(emulator: Emulator, seed: Sequence[int]) -> Iterator[Doubt]:
    call = emulator.entries[-1]
    name = emulator.locator.extent(call.function)[0]
    signature = emulator.locator.debug.signature(call.function)
    if signature and len(call.arguments) < signature.parameters and "." not in name:  # a compiler's copy may take fewer
        counts = f"{signature.parameters} arguments, and --call gives {len(call.arguments)}"
        yield Doubt(Cause.NO_CONTROL, f"{name} takes {counts}; the others were 0")
    key = next(buffer for buffer in emulator.buffers if buffer.role == "key")
    inputs = draw_inputs(emulator.buffers, [*seed, 1])
    unused = [share + 1 for share in range(key.shares) if not _uses(emulator, inputs, key, share)]
    if len(unused) == key.shares:
        yield Doubt(
            Cause.NO_CONTROL,
            "the function uses nothing that comes from the key; check the order of its arguments, and --setup",
        )
    elif unused:
        yield Doubt(
            Cause.NO_CONTROL,
            f"the function never uses share {unused[0]} of {key}, and the rest is only noise; "
            f"if it takes the shares apart, pass the second as key+{key.size}",
        )
    elif emulator.output and not _has_ciphertext(emulator, inputs, emulator.output):
        yield Doubt(
            Cause.NO_CONTROL,
            "the function never writes the ciphertext, which it gets as zeros; a public input is always named "
            "plaintext, also that of a decryption",
        )
    elif key.shares > 1 and emulator.output:
        ciphertexts = emulator.outputs(
            draw_inputs(emulator.buffers, [*seed, 2], coins=[*seed, 3], **inputs.first_texts())
        )
        if (ciphertexts != ciphertexts[0]).any():
            yield Doubt(
                Cause.UNCONFIRMED_KEY,
                f"the ciphertext changes with the shares of one key, so the function does not read {key} as XOR "
                "shares, one after the other; convert them with --setup, or write ciphertext[BYTES]*2 if it is shared",
            )


def _has_ciphertext(emulator: Emulator, inputs: Inputs, output: Buffer) -> bool:
    machine = emulator.finished(inputs)
    is_written = machine.has_written(emulator.space.buffers[output.name], output.total)
    return is_written or bool(emulator.ciphertexts(machine).any())  # a setup may have made it


def _uses(emulator: Emulator, inputs: Inputs, key: Buffer, share: int) -> bool:
    taints = np.where(np.arange(key.total) // key.size == share, inputs.taints["key"], inputs.taints["key"] & ~KEY)
    machine = emulator.started(replace(inputs, taints=inputs.taints | {"key": taints}))
    table = RowTable(1, KEY)
    emulator.run(machine, table)
    emulator.release(machine)
    return len(table.rows) > 0


def generator_notes(emulator: Emulator) -> Iterator[str]:
    for register in emulator.stand_ins.registers:
        if register.value is None and not emulator.space.was_read(register.address):
            yield f"--random {register.name} was never read."
    for stub in emulator.stand_ins.stubs.values():
        if not isinstance(stub, ConstantFunction) and stub.address not in emulator.program.instructions:
            yield f"--random {stub.name} was never called; the compiler may have inlined it."
        elif isinstance(stub, RandomFunction):
            yield f"{stub.name} was taken to return {stub.bits} random bits; --random {stub.name}:BITS changes that."
