/* Prints the least time, in ns, that a launch of an empty kernel takes, and that an allocation and its free
 * take. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

int cuInit(unsigned), cuDevicePrimaryCtxRetain(void **, int), cuCtxSetCurrent(void *);
int cuModuleLoadData(void **, const void *), cuModuleGetFunction(void **, void *, const char *);
int cuLaunchKernel(void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *,
                   void **, void **);
int cuMemAlloc_v2(uint64_t *, size_t), cuMemFree_v2(uint64_t);

#define EMPTY ".version 6.0\n.target sm_50\n.address_size 64\n.visible .entry empty() { ret; }"
#define ROUNDS 40
#define CALLS 5000

static double now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e9 + now.tv_nsec;
}

#define LEAST_NS(failed)                               \
    ({                                                 \
        double least = 1e18;                           \
        for (int round = 0; round < ROUNDS; round++) { \
            double began = now_ns();                   \
            for (int call = 0; call < CALLS; call++)   \
                if (failed) exit(1);                   \
            double each = (now_ns() - began) / CALLS;  \
            if (each < least) least = each;            \
        }                                              \
        least;                                         \
    })

int main(void) {
    void *context, *module, *kernel;
    uint64_t address;
    if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context)) return 1;
    if (cuModuleLoadData(&module, EMPTY) || cuModuleGetFunction(&kernel, module, "empty")) return 1;
    printf("%f ", LEAST_NS(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL)));
    printf("%f\n", LEAST_NS(cuMemAlloc_v2(&address, 1 << 20) || cuMemFree_v2(address)));
}
