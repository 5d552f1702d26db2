/* cuGetProcAddress, through which the CUDA runtime finds every other call, and the names of errors. */
#include <string.h>

#include "cuda_api.h"

#define MAX_ENTRIES 256
#define PER_THREAD_DEFAULT_STREAM 2

enum { SYMBOL_FOUND, SYMBOL_NOT_FOUND, VERSION_NOT_SUFFICIENT };

static struct entry {
    const char *name;
    int version;
    bool per_thread;
    void *address;
} entries[MAX_ENTRIES];
static int entry_count;

void offer_entry(const char *name, const char *suffix, int version, void *address) {
    entries[entry_count++] = (struct entry){name, version, strstr(suffix, "_pt") != NULL, address};
}

API(cuGetProcAddress, _v2, 12000, const char *name, void **address, int version, uint64_t flags,
    int *status) {
    REQUIRE(name && address && flags <= PER_THREAD_DEFAULT_STREAM && version <= DRIVER_VERSION);
    const struct entry *best = NULL;
    bool named = false;
    for (const struct entry *entry = entries; entry < entries + entry_count; entry++) {
        if (strcmp(entry->name, name) != 0) continue;
        named = true;
        if (entry->version > version || (entry->per_thread && flags != PER_THREAD_DEFAULT_STREAM)) continue;
        if (!best || entry->version > best->version || (entry->version == best->version && entry->per_thread))
            best = entry;
    }
    *address = best ? best->address : NULL;
    if (status) *status = best ? SYMBOL_FOUND : named ? VERSION_NOT_SUFFICIENT : SYMBOL_NOT_FOUND;
    return CUDA_SUCCESS;
}

API(cuGetProcAddress, , 11030, const char *name, void **address, int version, uint64_t flags) {
    TRY(cuGetProcAddress_v2(name, address, version, flags, NULL));
    return *address ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

API(cuGetErrorName, , 6000, CUresult result, const char **text) {
    REQUIRE(text);
#define AS_CASE(name, value) \
    case name: *text = #name; return CUDA_SUCCESS;
    switch (result) { CUDA_RESULTS(AS_CASE) }
    *text = NULL;
    return CUDA_ERROR_INVALID_VALUE;
}

API(cuGetErrorString, , 6000, CUresult result, const char **text) {
    TRY(cuGetErrorName(result, text));
    if (result == CUDA_SUCCESS) *text = "no error";
    if (result == CUDA_ERROR_OUT_OF_MEMORY) *text = "out of memory";
    return CUDA_SUCCESS;
}
