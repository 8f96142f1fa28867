@ The same AND, in the order of the paper. r0 points at the result, r1 at a0, b0, a1, b1, and r2 at random words.
    .syntax unified
    .thumb
    .global and_in_order
    .type and_in_order, %function
and_in_order:
    push {r4-r8, lr}
    ldr r3, [r2]            @ r
    ldr r4, [r1]            @ a0
    ldr r6, [r1, #8]        @ a1
    ldr r5, [r1, #4]        @ b0
    ldr r7, [r1, #12]       @ b1
    and r8, r4, r5
    eor r8, r8, r3          @ a0 b0 ^ r
    str r8, [r0]
    and r12, r4, r7
    eor r3, r3, r12         @ r ^ a0 b1
    and r12, r6, r5
    eor r3, r3, r12         @ ... ^ a1 b0
    and r12, r6, r7
    eor r3, r3, r12         @ ... ^ a1 b1
    str r3, [r0, #4]
    pop {r4-r8, pc}
