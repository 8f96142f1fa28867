/* The AND of two secret words a and b, each in two XOR shares, after Ishai, Sahai and Wagner. */
#include <stdint.h>

struct share { uint32_t a, b; };

void and_in_c(uint32_t out[2], const struct share in[2], const uint32_t *random)
{
    uint32_t r = *random;
    uint32_t cross = r ^ (in[0].a & in[1].b);
    cross ^= in[1].a & in[0].b;
    out[0] = (in[0].a & in[0].b) ^ r;
    out[1] = (in[1].a & in[1].b) ^ cross;
}
