/* NVML: how busy each process keeps a card, and the card's faults. */
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "nvml_api.h"

#define SAMPLE_PERIODS 10
#define EVENT_XID 8

struct sample {
    unsigned pid;
    unsigned long long timestamp_us;
    unsigned compute, memory, encoder, decoder;
};

struct event_set {
    uint32_t seen;
    bool devices[MAX_DEVICES];
};

struct event {
    struct device *device;
    unsigned long long type, code;
    unsigned gpu_instance, compute_instance;
};

static uint64_t busy_ns(const struct tenant *tenant, uint64_t before_period) {
    uint64_t total = 0;
    for (int index = 0; index < USE_PERIODS; index++) {
        uint64_t age = before_period - tenant->use[index].period;
        if (age >= 1 && age <= SAMPLE_PERIODS) total += tenant->use[index].busy_ns;
    }
    return total;
}

static unsigned percent_of(uint64_t busy) {
    const uint64_t percent_ns = SAMPLE_PERIODS * USE_PERIOD_NS / 100;
    return (busy + percent_ns / 2) / percent_ns;
}

/* One sample for each process that worked in the last second. */
EXPORT nvml_result nvmlDeviceGetProcessUtilization(struct device *device, struct sample *samples,
                                                   unsigned *count, unsigned long long since_us) {
    TRY(check_device(device, count));
    if (device->mig || device->card != NO_DEVICE) return NVML_NOT_SUPPORTED;
    struct timespec wall;
    clock_gettime(CLOCK_REALTIME, &wall);
    uint64_t now = now_ns(), total_ns[MAX_TENANTS];
    uint64_t timestamp_us = wall.tv_sec * 1000000ull + (wall.tv_nsec / 1000) - now % USE_PERIOD_NS / 1000;
    unsigned found = 0, room = samples ? *count : 0;
    int pids[MAX_TENANTS];
    state_lock();
    device_advance(index_of(device));
    for (int index = 0; index < state->tenant_count && timestamp_us > since_us; index++) {
        struct tenant *tenant = &state->tenants[index];
        uint64_t busy = tenant->device == index_of(device) ? busy_ns(tenant, now / USE_PERIOD_NS) : 0;
        int pid = busy ? tenant_pid(tenant) : 0;
        if (pid <= 0) continue;
        unsigned place = 0;
        while (place < found && pids[place] != pid) place++;
        if (place == found) pids[found] = pid, total_ns[found++] = 0;
        total_ns[place] += busy;
    }
    state_unlock();
    *count = found;
    if (!found) return NVML_NOT_FOUND;
    if (found > room) return NVML_INSUFFICIENT_SIZE;
    for (unsigned place = 0; place < found; place++)
        samples[place] = (struct sample){pids[place], timestamp_us, .compute = percent_of(total_ns[place])};
    return NVML_SUCCESS;
}

/* The part of the last second in which any process worked. */
EXPORT nvml_result nvmlDeviceGetUtilizationRates(struct device *device, unsigned percents[2]) {
    TRY(check_device(device, percents));
    if (device->mig || device->card != NO_DEVICE) return NVML_NOT_SUPPORTED;
    uint64_t total_ns = 0, period = now_ns() / USE_PERIOD_NS;
    state_lock();
    device_advance(index_of(device));
    for (int index = 0; index < state->tenant_count; index++)
        if (state->tenants[index].device == index_of(device))
            total_ns += busy_ns(&state->tenants[index], period);
    state_unlock();
    percents[0] = percent_of(total_ns), percents[1] = 0;
    return NVML_SUCCESS;
}

EXPORT nvml_result nvmlEventSetCreate(struct event_set **set) {
    TRY(check_library(set));
    *set = calloc(1, sizeof **set);
    (*set)->seen = state->xid_count;
    return NVML_SUCCESS;
}

EXPORT nvml_result nvmlEventSetFree(struct event_set *set) {
    TRY(check_library(set));
    free(set);
    return NVML_SUCCESS;
}

EXPORT nvml_result nvmlDeviceRegisterEvents(struct device *device, unsigned long long types,
                                            struct event_set *set) {
    TRY(check_device(device, set));
    if (types != EVENT_XID) return NVML_NOT_SUPPORTED;
    set->devices[index_of(device)] = true;
    return NVML_SUCCESS;
}

EXPORT nvml_result nvmlEventSetWait_v2(struct event_set *set, struct event *event, unsigned timeout_ms) {
    TRY(check_library(set ? event : NULL));
    for (uint64_t deadline = now_ns() + timeout_ms * 1000000ull;; usleep(10000)) {
        while (set->seen != state->xid_count) {
            __auto_type xid = &state->xids[set->seen++ % MAX_XIDS];
            if (!set->devices[xid->device]) continue;
            *event = (struct event){&state->devices[xid->device], EVENT_XID, xid->code, ~0u, ~0u};
            return NVML_SUCCESS;
        }
        if (now_ns() >= deadline) return NVML_TIMEOUT;
    }
}
