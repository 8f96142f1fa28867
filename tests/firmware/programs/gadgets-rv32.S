/* As gadgets-m4.S. */
    .macro function name
    .global \name
    .type \name, %function
\name:
    .endm

    .macro clear
    lw t6, 12(a2)
    xor t5, t6, t6
    .endm

    .macro both_shares
    lw a4, 0(a1)
    clear
    lw a5, 4(a1)
    clear
    .endm

function sound
    both_shares
    sw a4, 0(a0)
    clear
    sw a5, 4(a0)
    ret

function overwrites
    lw a4, 0(a1)                # MEETS
    clear
    lw a4, 4(a1)                # LEAKS overwrite
    ret

function loads_both
    lbu a4, 1(a1)               # MEETS
    lbu a5, 5(a1)               # LEAKS bus
    ret

function first_operands
    both_shares
    and t0, a4, t6              # MEETS
    and a5, a5, t6              # LEAKS operand
    ret

function crossed_operands
    both_shares
    and t0, a4, t6
    or t1, t6, a5
    ret

function same_word
    both_shares
    sw a4, 8(a0)                # MEETS
    clear
    sw a5, 8(a0)                # LEAKS memory
    ret

function shares_meet
    both_shares
    xor t0, a4, a5              # LEAKS value overwrite
    ret

function branches_on_the_shares
    both_shares
    bltu a4, a5, 1f             # LEAKS branch
    nop
1:  ret

function random_delay
    lw a3, 0(a2)
    andi a3, a3, 7
1:  addi a3, a3, -1
    bgez a3, 1b
    both_shares
    sw a4, 0(a0)
    clear
    sw a5, 4(a0)
    ret

function unknown
    .word 0xffffffff

function reads_the_clock
    .option arch, +zicsr
    csrr a0, mcycle
