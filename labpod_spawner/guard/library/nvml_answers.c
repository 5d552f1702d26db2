#include "nvml_answers.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ledger.h"
#include "nvml_session.h"
#include "program.h"

struct memory {
    unsigned long long total, free, used;
};

struct memory_v2 {
    unsigned version;
    unsigned long long total, reserved, free, used;
};

static _Atomic uint64_t last_total_bytes;

bool is_named(const char *name, const char *function) {
    size_t length = strlen(function);
    return strncmp(name, function, length) == 0 && (!name[length] || name[length] == '_');
}

static bool has_version(const char *name) { return strchr(name, '_'); }

static struct memory read_memory(const char *name, const void *memory) {
    const struct memory_v2 *second = memory;
    return has_version(name) ? (struct memory){second->total, second->free, second->used}
                             : *(const struct memory *)memory;
}

static void write_memory(const char *name, void *memory, struct memory figures) {
    struct memory_v2 *second = memory;
    if (!has_version(name)) *(struct memory *)memory = figures;
    else *second = (struct memory_v2){second->version, figures.total, 0, figures.free, figures.used};
}

/* Monitors such as nvidia-smi must see the whole card, so a program has to ask. Ollama always needs it. */
static bool shows_the_cap(void) {
    const char *asked = getenv("LABPOD_NVML_SHOWS_CAP");
    if (asked) return strcmp(asked, "1") == 0 && strcmp(program_invocation_short_name, "nvidia-smi") != 0;
    return strcmp(program_invocation_short_name, "ollama") == 0;
}

void adjust_memory(const char *name, void *memory) {
    struct memory card = read_memory(name, memory);
    uint64_t cap = host_turn()->cap_bytes;
    last_total_bytes = card.total;
    if (!cap || !shows_the_cap() || !ledger_join()) return;
    uint64_t left = ledger_left();
    write_memory(name, memory, (struct memory){cap, card.free < left ? card.free : left, cap - left});
}

static void say_why_absent(void) {
    static _Atomic bool has_said;
    /* A line would spoil the screen of a monitor, which has the card's name to tell why. */
    if (atomic_exchange(&has_said, true) || this_program() == MONITOR) return;
    say(host_turn()->promised_devices
            ? "This workspace has no GPU now. It gets one when a program uses CUDA, or by `labpod gpu take`."
            : "This workspace has no GPU now. `labpod gpu take` gets one.");
}

unsigned absent_count(void) {
    if (this_program() != STRICT_MONITOR) return host_turn()->promised_devices;
    say_why_absent();
    return 0;
}

/* Only what every monitor asks, and what a program asks to choose a card. No UUID: one would be put into
   CUDA_VISIBLE_DEVICES, and hide the card that comes. */
int answer_for_absent(const char *name, unsigned index, uint64_t *arguments) {
    const struct turn *host = host_turn();
    void *answer = (void *)arguments[1];
    if (!answer) return NVML_INVALID_ARGUMENT;
    if (is_named(name, "nvmlDeviceGetName")) {
        snprintf(answer, (unsigned)arguments[2], host->promised_devices ? "GPU on demand" : "No GPU");
    } else if (is_named(name, "nvmlDeviceGetIndex")) {
        *(unsigned *)answer = index;
    } else if (is_named(name, "nvmlDeviceGetMemoryInfo")) {
        uint64_t promised = host->promised_bytes;
        write_memory(name, answer, (struct memory){promised ?: last_total_bytes, promised, 0});
    } else if (is_named(name, "nvmlDeviceGetUtilizationRates")) {
        memset(answer, 0, 2 * sizeof(unsigned));
    } else if (strstr(name, "RunningProcesses")) {
        *(unsigned *)answer = 0;
    } else {
        say_why_absent();
        return NVML_NOT_SUPPORTED;
    }
    return NVML_SUCCESS;
}
