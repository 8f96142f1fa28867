/* Functions whose right verdict is known, whatever the compiler makes of them. A comment names each line that a test asks for. */
#include <stdint.h>

#define STATUS (*(volatile uint32_t *)0x50060804)
#define DATA (*(volatile uint32_t *)0x50060808)
#define TRIGGER (*(volatile uint32_t *)0x40020014)
#define SEPARATE __attribute__((noipa))

volatile int ready;
uint32_t *volatile unset;

void encrypt(uint8_t ciphertext[16], const uint8_t plaintext[16], const uint8_t schedule[176]);

SEPARATE uint8_t random_byte(void)
{
    while (STATUS != 1) /* poll */
        ;
    return DATA;
}

SEPARATE int rand(void)
{
    return 4;
}

SEPARATE int randombytes(uint8_t *buffer, uint32_t size)
{
    while (size--)
        buffer[size] = 4;
    return 0;
}

void draws(uint32_t out[8], const uint32_t key[1])
{
    out[0] = random_byte();
    out[1] = rand();
    out[2] = randombytes((uint8_t *)(out + 4), 9) + (key[0] & 0);
}

int compare_early(const uint8_t key[16], const uint8_t plaintext[16])
{
    for (int at = 0; at < 16; at++)
        if (key[at] != plaintext[at]) /* early exit */
            return 0;
    return 1;
}

int compare_steadily(const uint8_t key[16], const uint8_t plaintext[16])
{
    uint32_t difference = 0;
    for (int at = 0; at < 16; at++)
        difference |= key[at] ^ plaintext[at];
    return (difference - 1) >> 31;
}

void rarely_slow(volatile uint32_t out[1], const uint16_t key[1])
{
    if (key[0] >> 4 == 1234) /* rare */
        for (int at = 0; at < 3; at++)
            out[0] += at;
}

#ifndef __ARM_ARCH_6M__
void divides(uint32_t key[1], uint32_t modulus)
{
    key[0] /= modulus; /* divide */
}
#endif

static inline __attribute__((always_inline)) uint32_t unmasked(const volatile uint32_t shares[2])
{
    return shares[0] ^ shares[1]; /* unmask */
}

SEPARATE void inner(uint32_t out[1], const uint32_t key[2])
{
    out[0] = unmasked(key); /* inline */
}

void outer(volatile uint32_t out[2], const uint32_t key[2])
{
    inner((uint32_t *)out, key); /* call */
    out[1] = 0;
}

/* A cipher in constant time, whose output then decides branches and addresses. */
void prints_its_output(uint32_t ciphertext[1], volatile uint8_t text[8], const uint32_t key[2], const uint32_t plaintext[1])
{
    static const volatile uint8_t letters[16] = "0123456789abcdef";
    uint32_t word = plaintext[0];
    for (int round = 0; round < 6; round++) {
        word = (word ^ key[round & 1]) * 0x2c1b3c6d;
        word ^= word >> 15;
    }
    ciphertext[0] = word;
    for (int at = 0; at < 8; at++) {
        word = word * 5 + 1;
        if (word >> 28 > 9)
            text[at] = letters[word >> 24 & 15];
    }
}

SEPARATE void report_error(volatile uint32_t out[1])
{
    out[0] = 0xdead;
}

void has_dead_code(volatile uint32_t out[2], const uint8_t key[16], int mode)
{
    out[1] = key[0];
    if (mode == 3) {
        report_error(out); /* never */
        out[1] = 1;
    }
}

void waits(uint32_t out[1], const uint32_t key[1])
{
    while (!ready) /* wait */
        ;
    out[0] = key[0];
}

void triggers(uint32_t out[1], const uint32_t key[1])
{
    TRIGGER = 1; /* trigger */
    out[0] = key[0];
}

void follows_null(const uint32_t key[1])
{
    *unset = key[0]; /* null */
}

void refuses_zeros(volatile uint32_t out[1], const uint32_t key[1])
{
    if (key[0] == 0)
        __builtin_trap();
    out[0] = key[0];
}

static const volatile uint8_t table[16] = "0123456789abcdef";
static volatile uint8_t made_at_start[16];
volatile uint32_t pool[3];

static __attribute__((constructor)) void make_table(void)
{
    for (int at = 0; at < 16; at++)
        made_at_start[at] = at;
}

static __attribute__((constructor)) void start_the_clock(void)
{
    made_at_start[0] = STATUS;
}

int uses_a_made_table(const uint8_t key[1])
{
    return table[made_at_start[key[0] & 15]]; /* made */
}

int masks_from_a_pool(const uint32_t key[1], int cancels)
{
    uint32_t masked = key[0] ^ pool[2];
    return table[(cancels ? masked ^ pool[2] : masked) & 15];
}

static __attribute__((noinline)) void raise_trigger(void)
{
    TRIGGER = 1;
}

/* gcc knows that the trigger leaves the first argument in its register. */
int after_a_trigger(int bits, const uint8_t key[1])
{
    raise_trigger();
    return table[key[0] & bits];
}

SEPARATE int get_word(uint32_t *word)
{
    *word = 4;
    return 0;
}

int masks_by_pointer(const uint32_t key[1])
{
    uint32_t mask;
    get_word(&mask);
    return table[(key[0] ^ mask) & 15];
}

SEPARATE void print_some(volatile uint8_t text[8], uint32_t word)
{
    if (word & 1)
        text[0] = table[word >> 1 & 15];
    else
        text[1] = table[word >> 5 & 15];
}

/* Its path hangs on the plaintext, and then on the ciphertext. */
void checks_its_input(uint32_t ciphertext[1], volatile uint8_t text[8], const uint32_t key[2], const uint32_t plaintext[1])
{
    if (plaintext[0] >> 29 == 5)
        return;
    uint32_t word = plaintext[0];
    for (int round = 0; round < 6; round++) {
        word = (word ^ key[round & 1]) * 0x2c1b3c6d;
        word ^= word >> 15;
    }
    ciphertext[0] = word;
    if (word * 3 >> 31)
        print_some(text, word * 5);
    text[2] = table[word & 15];
}

void encrypts_either_way(uint32_t ciphertext[1], const uint32_t key[2], const uint32_t plaintext[1], const uint32_t random[1])
{
    volatile uint32_t word = plaintext[0];
    for (int round = 0; round < 6; round++)
        word = ((word ^ key[round & 1]) * 0x2c1b3c6d >> 7) + word * 0x297a2d39;
    ciphertext[0] = word;
    if (random[0] & 1)
        pool[0] = table[word & 15];
    else
        pool[1] = table[word >> 8 & 15];
}

/* In lock step, its loop copies up to eight times, and in any one run four times. */
void copies_among_dummies(uint8_t ciphertext[4], const uint8_t state[4], const uint32_t random[1])
{
    for (int turn = 0, done = 0; turn < 8; turn++)
        if (done < 4 && (random[0] >> turn & 1 || 8 - turn == 4 - done)) {
            pool[0] = table[state[done] & 15];
            ciphertext[done] = state[done];
            done++;
        }
}

void leaks_for_one_plaintext(uint32_t ciphertext[1], const uint32_t key[1], const uint8_t plaintext[1])
{
    ciphertext[0] = 0;
    if (plaintext[0] == 0x5a)
        pool[0] = table[key[0] & 15]; /* seldom */
    pool[1] = key[0];
}

void hangs_on_zeros(const uint32_t key[1])
{
    for (volatile uint32_t word = key[0]; !(word & 1);)
        word >>= 1;
}

void calls_a_pointer(void (*function)(void), const uint32_t key[1])
{
    function();
    pool[0] = key[0];
}

void fills(volatile uint32_t *words, int step, const uint32_t key[1])
{
    for (;; words += step)
        *words = key[0];
}

/* For the benchmarks: rounds of a 384-bit permutation on two shares, each with a linear layer and a masked AND. */
void permute(uint32_t key[24], const uint32_t random[12], int rounds)
{
    uint32_t mixed[24];
    while (rounds--) {
        for (int share = 0; share < 24; share += 12)
            for (int column = 0; column < 4; column++) {
                uint32_t *words = key + share + column;
                uint32_t parity = words[0] ^ words[4] ^ words[8];
                parity = (parity << 5 | parity >> 27) ^ (parity << 14 | parity >> 18);
                for (int row = 0; row < 12; row += 4)
                    mixed[share + row + ((column + (row >> 2)) & 3)] = words[row] ^ parity;
            }
        for (int column = 0; column < 4; column++)
            _Pragma("GCC unroll 3") for (int row = 0; row < 12; row += 4) {
                uint32_t *a = mixed + column + (row < 8 ? row + 4 : 0), *b = mixed + column + (row ? row - 4 : 8);
                int at = column + row;
                key[at] = mixed[at] ^ random[at] ^ (~a[0] & b[0]) ^ (~a[0] & b[12]);
                key[12 + at] = mixed[12 + at] ^ random[at] ^ (a[12] & b[0]) ^ (a[12] & b[12]);
            }
    }
}
