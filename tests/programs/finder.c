/* A library that finds the driver in one of the ways that programs do. `report` prints how far it got: the
   results of cuInit, of a small allocation, and of one of 8 GB. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

static int use(int (*init)(unsigned), int (*retain)(void **, int), int (*set)(void *),
               int (*allocate)(uint64_t *, size_t)) {
    void *context;
    uint64_t address;
    int result = init(0) ?: retain(&context, 0) ?: set(context);
    if (result) return printf("error %d\n", result);
    result = allocate(&address, 1 << 20);
    return printf("small %d, large %d\n", result, allocate(&address, 8ull << 30));
}

static int use_handle(void *handle) {
    void *allocate = dlsym(handle, "cuMemAlloc_v2");
    if (!allocate) return printf("no symbol, error %s\n", dlerror() ? "set" : "not set");
    if (dlerror()) return printf("a stray error\n");
    return use(dlsym(handle, "cuInit"), dlsym(handle, "cuDevicePrimaryCtxRetain"),
               dlsym(handle, "cuCtxSetCurrent"), allocate);
}

/* Each word is a way to look, or a library to open. As Ollama does, it closes one that does not work. */
static void look_up(char *words) {
    for (char *word = strtok(words, " "); word; word = strtok(NULL, " ")) {
        if (strcmp(word, "default") == 0) use_handle(RTLD_DEFAULT);
        else if (strcmp(word, "next") == 0) use_handle(RTLD_NEXT);
        else if (strcmp(word, "program") == 0) use_handle(dlopen(NULL, RTLD_NOW));
        else {
            void *handle = *word == '+' ? dlmopen(LM_ID_NEWLM, word + 1, RTLD_NOW) : dlopen(word, RTLD_NOW);
            if (!handle) printf("no library\n");
            else use_handle(handle), dlclose(handle);
        }
    }
}

#ifdef BINDING
BINDING int cuInit(unsigned), cuDevicePrimaryCtxRetain(void **, int), cuCtxSetCurrent(void *),
    cuMemAlloc_v2(uint64_t *, size_t);
#endif

void report(char *otherwise) {
#ifdef BINDING
    int (*volatile init)(unsigned) = cuInit;
    if (init) use(init, cuDevicePrimaryCtxRetain, cuCtxSetCurrent, cuMemAlloc_v2);
    else
#endif
        look_up(otherwise);
    fflush(stdout);
}

__attribute__((weak)) int cuGetProcAddress(const char *, void **, int, uint64_t);

/* CUDA's result, or -1 if the weak reference is null. */
int ask_weakly(void) {
    void *address;
    return cuGetProcAddress ? cuGetProcAddress("cuInit", &address, 12000, 0) : -1;
}
