/* Libraries that have the driver's names, and are not a working driver. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#if defined(LOADS)
/* As TensorFlow's, it loads the driver when it is first called. */
static int (*function(const char *name))() {
    void *driver = dlopen(getenv("DRIVER"), RTLD_NOW);
    return driver ? dlsym(driver, name) : NULL;
}
#define PASS(name, ...) return function(#name) ? function(#name)(__VA_ARGS__) : 303
#elif defined(TRACES)
/* As a profiler's, it stands before the driver. */
#define PASS(name, ...)                           \
    int (*next)() = dlsym(RTLD_NEXT, #name);      \
    printf("%s ", next ? #name : "nothing next"); \
    return next ? next(__VA_ARGS__) : 304
#else
/* As the toolkit's, it is only for linking. */
#define PASS(name, ...) return 34
#endif

int cuInit(unsigned flags) { PASS(cuInit, flags); }
int cuDevicePrimaryCtxRetain(void **context, int device) { PASS(cuDevicePrimaryCtxRetain, context, device); }
int cuCtxSetCurrent(void *context) { PASS(cuCtxSetCurrent, context); }
int cuMemAlloc_v2(uint64_t *address, size_t size) { PASS(cuMemAlloc_v2, address, size); }
