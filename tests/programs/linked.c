/* Links to the driver, allocates the bytes given, and exits with CUDA's result. */
#include <stdint.h>
#include <stdlib.h>

int cuInit(unsigned), cuDevicePrimaryCtxRetain(void **, int), cuCtxSetCurrent(void *),
    cuMemAlloc_v2(uint64_t *, size_t);

int main(int count, char **arguments) {
    void *context;
    uint64_t address;
    if (count != 2 || cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context))
        return 99;
    return cuMemAlloc_v2(&address, strtoull(arguments[1], NULL, 10));
}
