/* Local memory. The driver keeps a stack for every thread that the card can hold, as large as the largest
   kernel needs, and takes it with no call that allocates. We work its size out, and charge it beforehand. */
#pragma once

#include "driver.h"

#define KNOWN_KERNELS 4096

/* Kernels whose stacks are charged for. One that is pushed out by another is only looked at again. */
extern void *_Atomic known_kernels[KNOWN_KERNELS];

static inline void *_Atomic *place_of(void *kernel) {
    return &known_kernels[((uint64_t)kernel * 0x9E3779B97F4A7C15ull >> 40) % KNOWN_KERNELS];
}

bool charge_stacks_for(void *kernel);
void forget_kernels(void);

/* False if the kernel's stacks would pass the cap. */
static inline bool has_stacks_for(void *kernel) {
    return __builtin_expect(atomic_load_explicit(place_of(kernel), memory_order_relaxed) == kernel, 1) ||
           charge_stacks_for(kernel);
}
