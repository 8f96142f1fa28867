/* What compilers make of C's other parts. Each function is called as f(out[64], key[64]). */
#include <stdint.h>

int32_t counter = 7;
static uint16_t history[8];

void wide(uint64_t out[8], const uint32_t key[16])
{
    uint64_t a = key[0] | (uint64_t)key[1] << 32, b = key[2] | (uint64_t)key[3] << 32;
    out[0] = a + b;
    out[1] = a - b;
    out[2] = (int64_t)a >> 7 ^ b << 33;
    out[3] = (a < b) + 2 * ((int64_t)a < (int64_t)b);
#ifndef __ARM_ARCH_6M__ /* it would call a library */
    out[4] = a * b;
    out[5] = (int64_t)(int32_t)key[4] * (int32_t)key[5] + (int64_t)a;
    out[6] = key[6] / (key[7] | 1) + (int32_t)key[8] % (int16_t)(key[9] | 2);
#endif
}

void narrow(int32_t out[16], const int16_t key[32])
{
    const int8_t *bytes = (const int8_t *)key;
    for (int at = 0; at < 16; at++) {
        int32_t sum = key[at] * key[at + 16] + bytes[at];
        out[at] = sum > 32767 ? 32767 : sum < -32768 ? -32768 : sum;
        history[key[at] & 7] += bytes[at + 1];
        counter += history[at & 7];
    }
    out[0] ^= counter;
}

static uint32_t ackermann(uint32_t m, uint32_t n)
{
    return m == 0 ? n + 1 : ackermann(m - 1, n == 0 ? 1 : ackermann(m, n - 1));
}

static uint32_t swapped(uint32_t word)
{
    return word << 16 | word >> 16;
}

static uint32_t recursive(uint32_t word)
{
    return ackermann(word & 1 ? 2 : 1, word >> 1 & 3);
}

void branching(uint32_t out[16], const uint32_t key[16])
{
    static uint32_t (*const functions[2])(uint32_t) = {swapped, recursive};
    for (int at = 0; at < 16; at++) {
        uint32_t word = key[at];
        switch (word >> 29) {
        case 0: word += 0x1234; break;
        case 1: word = functions[word >> 9 & 1](word); break;
        case 2: continue;
        case 3: word *= word; break;
        case 4: while (word & 1) word >>= 1; break;
        case 5: word = ~word; break;
        case 6: if (at > 12) return; break;
        }
        out[at] = word;
    }
}

void sorting(uint8_t out[64], const uint8_t key[64])
{
    for (int at = 0; at < 24; at++) { /* count */
        int place = at;
        for (; place && out[place - 1] > key[at]; place--)
            out[place] = out[place - 1];
        out[place] = key[at];
    }
}

void many(uint32_t out[16], const uint32_t key[16], int c, int d, int e, int f, int g, int h, int i, int j)
{
    out[0] = key[0] + c + 2 * d + 3 * e + 5 * f + 7 * g + 11 * h + 13 * i + 17 * j;
}

/* So many rounds, for the benchmarks and for functions that take several stretches. It leaks only at its end. */
void long_running(uint32_t out[2], const uint32_t key[2], int rounds)
{
    uint32_t word = key[0];
    while (rounds--)
        word = (word << 7 | word >> 25) + (word << 7 | word >> 25) * 2 + 0x9e3779b9;
    out[0] = word;
    out[1] = key[0] ^ key[1]; /* at last */
}
