@ Each is called as f(out[16], key[4]*2, random[16], plaintext[4]), unless its comment says otherwise.
@ LEAKS marks every line that leaks, with its causes. MEETS marks the instruction that the first of them meets.
    .syntax unified
    .thumb

    .macro function name
    .global \name
    .type \name, %function
\name:
    push {r4-r8, lr}
    .endm

    .macro clear
    ldr r8, [r2, #12]
    eor lr, r8, r8
    .endm

    .macro both_shares
    ldr r4, [r1]
    clear
    ldr r5, [r1, #4]
    clear
    .endm

    .macro return
    clear
    pop {r4-r8, pc}
    .endm

function sound
    both_shares
    str r4, [r0]
    clear
    str r5, [r0, #4]
    return

function overwrites
    ldr r4, [r1]                @ MEETS
    clear
    ldr r4, [r1, #4]            @ LEAKS overwrite
    return

function loads_both
    ldrd r4, r5, [r1]           @ LEAKS bus
    return

function stores_then_loads
    ldr r4, [r1]
    clear
    strb r4, [r0]               @ MEETS
    ldrb r5, [r1, #4]           @ LEAKS bus
    return

@ The lowest register is pushed first.
function pushes_a_share
    ldr r4, [r1]
    clear
    ldr r5, [r1, #4]            @ MEETS
    push {r4, r8}               @ LEAKS bus
    add sp, #8
    return

function pushes_a_mask_first
    ldr r7, [r1]
    clear
    mov r6, r8
    ldr r5, [r1, #4]
    push {r6, r7}
    add sp, #8
    return

function passes_a_skipped_move
    ldr r4, [r1]                @ MEETS
    clear
    cmp r0, #0
    it eq
    moveq r4, #0
    ldr r4, [r1, #4]            @ LEAKS overwrite
    return

function second_operands
    both_shares
    and r6, r8, r4              @ MEETS
    orr r7, r8, r5, ror #8      @ LEAKS operand
    return

function crossed_operands
    both_shares
    and r6, r4, r8
    orr r7, r8, r5
    return

function same_byte
    both_shares
    strb r4, [r0, #5]           @ MEETS
    clear
    strb r8, [r0, #4]
    strb r5, [r0, #5]           @ LEAKS memory
    return

function one_bit
    both_shares
    ldr r6, [r2]
    bic r6, r6, #0x2000
    eor r4, r4, r6
    clear
    eor r7, r4, r5              @ LEAKS value overwrite
    mov r7, r8
    return

function compares_shares
    both_shares
    cmp r4, r5                  @ LEAKS value
    return

@ A bit and its complement: the weight is always 1.
function balanced
    both_shares
    and r4, r4, #1
    orr r4, r4, r4, lsl #1
    clear
    and r5, r5, #1
    orr r5, r5, r5, lsl #1
    eor r5, r5, #2
    clear
    mov r6, r8
    clear
    eor r6, r4, r5              @ LEAKS value
    mov r6, r8
    return

@ A bit of the mask is 1 in 15 cases of 32, so every bit leaks a little.
function biased_mask
    ldr r6, [r2]
    ldr r7, [r2, #4]
    orr r6, r6, r7
    ldr r7, [r2, #8]
    orr r6, r6, r7
    ldr r7, [r2, #12]
    orr r6, r6, r7
    ldr r7, [r2, #16]
    and r6, r6, r7
    both_shares
    eor r4, r4, r6
    mov r7, r8
    clear
    eor r7, r4, r5              @ LEAKS value
    mov r7, r8
    return

@ A multiplicative mask hides all bytes but 0.
function zero_value
    both_shares
    uxtb r4, r4
    clear
    uxtb r5, r5
    ldr r6, [r2]
    orr r6, r6, #1
    mul r4, r4, r6
    clear
    mul r5, r5, r6
    mov r7, r8
    clear
    sub r7, r4, r5              @ LEAKS value
    mov r7, r8
    return

function for_some_plaintexts
    both_shares
    ldr r6, [r3]
    and r6, r6, #0x70
    cmp r6, #0x50
    bne 1f
    mov r4, r5                  @ LEAKS overwrite
1:  return

function only_if_a_coin_says
    both_shares
    ldr r6, [r2]
    tst r6, #15
    it eq
    moveq r4, r5                @ LEAKS overwrite
    return

function random_delay
    ldr r6, [r2]
    and r6, r6, #7
1:  subs r6, #1
    bpl 1b
    both_shares
    str r4, [r0]
    clear
    str r5, [r0, #4]
    return

function one_share
    ldr r4, [r1]
    return

function no_share
    ldr r4, [r3]
    return

@ f(ciphertext[4], key[4]*2, random[16], plaintext[4]): the ciphertext is plaintext ^ key.
function pads
    both_shares
    ldr r6, [r3]
    eor r4, r4, r6
    clear
    eor r4, r4, r5
    str r4, [r0]
    mul r7, r4, r4
    return

function pads_carelessly
    both_shares
    ldr r6, [r3]
    mov r7, r8
    clear
    eor r7, r4, r5              @ LEAKS value
    eor r7, r7, r6
    str r7, [r0]
    return

@ f(out[16], key[4]*3, random[16]): no two values tell anything.
function three_shares
    ldr r4, [r1]
    ldr r8, [r2]
    ldr r5, [r1, #4]
    ldr r8, [r2, #4]
    ldr r6, [r1, #8]
    ldr r8, [r2, #8]
    pop {r4-r8, pc}

function two_of_three_meet
    ldr r4, [r1]
    ldr r5, [r1, #4]            @ PAIRED
    ldr r8, [r2]
    ldr r6, [r1, #8]            @ PAIRED
    ldr r8, [r2, #4]
    pop {r4-r8, pc}

function selects
    ldr r4, [r1]
    cmp r4, #0
    ite lt
    movlt r5, #1
    movge r5, #2
    return

function stores_if
    ldr r4, [r1]
    cmp r4, #0
    it lt
    strlt r4, [r0]              @ TIMING address
    return

function stores_never
    ldr r4, [r1]
    cmp r0, #0
    it eq
    streq r4, [r4]              @ NEVER
    return

function clears_itself
    both_shares
    and r6, r8, r4              @ MEETS
    bics r5, r5                 @ LEAKS operand
    return

function clears_in_one_arm
    ldr r4, [r1]                @ MEETS
    clear
    tst r8, #1
    beq 1f
    movs r4, #0
1:  tst r8, #2
    it ne
    movne r4, #0
    ldr r4, [r1, #4]            @ LEAKS overwrite
    return

shared_tail:
    ldr r5, [r1, #4]
    return

@ Sound, if the lanes that branch on the first share meet again before the second is loaded.
function leaves_by_two_ways
    ldr r4, [r1]
    clear
    tst r4, #1
    beq shared_tail
    nop
    b shared_tail

function jumps_far
    ldr r4, [r1]
    clear
    tst r4, #1
    beq 1f
    bl 2f
1:  nop
2:  ldr r5, [r1, #4]
    return
    .size jumps_far, . - jumps_far

@ As a setup, f(state[32], key[4], random[16], plaintext[4]) leaves a ciphertext, the key, and both under one mask.
function toy_cipher
    ldr r4, [r1]
    ldr r5, [r3]
    ldr r6, =0x2c1b3c6d
    .rept 4
    eor r5, r5, r4
    mul r5, r5, r6
    eor r5, r5, r5, lsr #15
    .endr
    ldr r8, [r2]
    eor r6, r5, r8
    eor r7, r4, r8
    stm r0!, {r5, r6, r7}
    str r4, [r0]
    pop {r4-r8, pc}

@ As a setup, f(state[8], key[4], plaintext[4], random[16]) leaves two shares of a ciphertext. Each hangs on the key.
function share_out
    ldr r4, [r1]
    ldr r5, [r2]
    ldr r6, =0x2c1b3c6d
    ldr r7, [r3]
    .rept 4
    eor r5, r5, r4
    mul r5, r5, r6
    eor r5, r5, r5, lsr #15
    .endr
    add r7, r7, r4
    eor r5, r5, r7
    stm r0, {r5, r7}
    pop {r4-r8, pc}

@ The next three are f(ciphertext[4], state, random).
function sometimes_the_key
    ldr r4, [r1]
    str r4, [r0]
    ldr r6, [r2, #4]
    ands r6, r6, #7
    ite eq
    moveq r6, #12
    movne r6, #0
    ldr r5, [r1, r6]            @ LEAKS value
    return

function sometimes_a_dummy
    ldr r4, [r1]
    str r4, [r0]
    ldr r6, [r2, #4]
    and r5, r4, r6, asr #31
    mul r5, r5, r5
    return

function key_and_ciphertext_under_one_mask
    ldr r4, [r1]
    str r4, [r0]
    clear
    ldr r5, [r1, #4]            @ PAIRED
    clear
    ldr r6, [r1, #8]            @ PAIRED
    return

function unknown
    .inst.w 0xffffffff

function floating
    .fpu fpv4-sp-d16
    vadd.f32 s0, s1, s2

function misdescribed
    lsr r8, r9, #32

function calls_the_system
    svc #0

    .section .in_ram, "awx"
function changes_itself
    adr r0, 1f
    strb r0, [r0]
    .balign 4
1:  movs r0, #1
    pop {r4-r8, pc}
