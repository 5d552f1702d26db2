/* GPU time. Contexts with work take equal slices in turn, and whoever asks next plays that out up to now. */
#include <time.h>

#include "state.h"

#define SLICE_NS 2000000
#define CHECK_THE_LIVING_NS 5000000

uint64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000ull + now.tv_nsec;
}

static bool has_work(int index, int device) {
    const struct tenant *tenant = &state->tenants[index];
    return tenant->device == device && tenant->completed < tenant->submitted;
}

static bool pass_the_slice(struct device *device, int index) {
    for (int count = state->tenant_count, step = 1; step <= count; step++) {
        if (!has_work((device->running + step) % count, index)) continue;
        device->running = (device->running + step) % count;
        device->slice_left_ns = SLICE_NS;
        return true;
    }
    return false;
}

static uint64_t least(uint64_t first, uint64_t second) { return first < second ? first : second; }

static void run(struct device *device, struct tenant *tenant, uint64_t until_ns) {
    __auto_type launch = &tenant->queue[tenant->completed % QUEUE_SLOTS];
    uint64_t period = device->clock_ns / USE_PERIOD_NS;
    until_ns = least(until_ns, (period + 1) * USE_PERIOD_NS);
    uint64_t step_ns = least(least(launch->left_ns, device->slice_left_ns), until_ns - device->clock_ns);
    __auto_type use = &tenant->use[period % USE_PERIODS];
    use->busy_ns = (use->period == period ? use->busy_ns : 0) + step_ns;
    use->period = period;
    device->clock_ns += step_ns;
    device->slice_left_ns -= step_ns;
    if ((launch->left_ns -= step_ns) == 0) {
        launch->finished_ns = device->clock_ns;
        tenant->completed++;
    }
}

void device_advance(int index) {
    struct device *device = &state->devices[index];
    uint64_t now = now_ns();
    if (now - device->checked_ns > CHECK_THE_LIVING_NS) {
        device->checked_ns = now;
        for (int each = 0; each < state->tenant_count; each++)
            if (has_work(each, index) && !tenant_lives(&state->tenants[each]))
                tenant_clear(&state->tenants[each]);
    }
    while (device->clock_ns < now) {
        bool goes_on = device->slice_left_ns && has_work(device->running, index);
        if (!goes_on && !pass_the_slice(device, index)) break;
        run(device, &state->tenants[device->running], now);
    }
    device->clock_ns = now;
}
