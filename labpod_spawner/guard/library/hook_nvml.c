#include "hook_nvml.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "ledger.h"

struct memory {
    unsigned long long total, free, used;
};

struct memory_v2 {
    unsigned version;
    unsigned long long total, reserved, free, used;
};

static int (*_Atomic real_v1)(void *, struct memory *);
static int (*_Atomic real_v2)(void *, struct memory_v2 *);

static void lower_to_cap(unsigned long long *total, unsigned long long *free, unsigned long long *used) {
    uint64_t left = ledger_left();
    *total = turn->cap_bytes;
    *used = *total - left;
    if (*free > left) *free = left;
}

static int memory_v1(void *device, struct memory *memory) {
    int result = real_v1(device, memory);
    if (result == 0 && own_slot()) lower_to_cap(&memory->total, &memory->free, &memory->used);
    return result;
}

static int memory_v2(void *device, struct memory_v2 *memory) {
    int result = real_v2(device, memory);
    if (result == 0 && own_slot()) {
        lower_to_cap(&memory->total, &memory->free, &memory->used);
        memory->reserved = 0;
    }
    return result;
}

/* Monitors such as nvidia-smi must see the whole card, so a program has to ask. Ollama always needs it. */
static bool shows_the_cap(void) {
    const char *asked = getenv("LABPOD_NVML_SHOWS_CAP");
    if (asked) return strcmp(asked, "1") == 0 && strcmp(program_invocation_short_name, "nvidia-smi") != 0;
    return strcmp(program_invocation_short_name, "ollama") == 0;
}

void *wrap_nvml(const char *name, void *real) {
    if (!real || !shows_the_cap()) return real;
    if (strcmp(name, "nvmlDeviceGetMemoryInfo") == 0) {
        real_v1 = real;
        return memory_v1;
    }
    if (strcmp(name, "nvmlDeviceGetMemoryInfo_v2") == 0) {
        real_v2 = real;
        return memory_v2;
    }
    return real;
}
