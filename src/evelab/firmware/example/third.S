@ The same again, with a second random word between any two values that must not meet.
    .syntax unified
    .thumb
    .global and_kept_apart
    .type and_kept_apart, %function
and_kept_apart:
    push {r4-r8, lr}
    ldr r3, [r2]            @ r
    ldr r4, [r1]            @ a0
    ldr r5, [r1, #4]        @ b0
    ldr lr, [r2, #4]        @ the second random word, which also clears the data bus
    ldr r6, [r1, #8]        @ a1
    ldr r7, [r1, #12]       @ b1
    and r8, r4, r5
    eor r8, r8, r3          @ a0 b0 ^ r
    str r8, [r0]
    and r12, r4, r7
    eor r3, r3, r12         @ r ^ a0 b1
    orr r12, lr, lr         @ clears r12 and both operand buses
    and r12, r6, r5
    eor r3, r3, r12         @ ... ^ a1 b0
    orr r12, lr, lr
    and r12, r6, r7
    eor r3, r3, r12         @ ... ^ a1 b1
    ldr lr, [r2, #4]        @ clears the data bus between the two shares of the result
    str r3, [r0, #4]
    pop {r4-r8, pc}
