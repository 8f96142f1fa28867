/* Linked at the address 0. */
#include <stdint.h>

static __thread volatile uint8_t table[16] = {1};

int first(const uint8_t key[1])
{
    return table[key[0] & 15]; /* look up */
}
