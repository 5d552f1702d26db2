/* cuInit, and the devices that a process can see. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cuda_api.h"

#define ATTRIBUTE_MULTIPROCESSOR_COUNT 16
#define ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR 39
#define ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR 75
#define ATTRIBUTE_COMPUTE_CAPABILITY_MINOR 76

static pthread_mutex_t driver = PTHREAD_MUTEX_INITIALIZER;
static bool initialised, forked;
static int visible[MAX_DEVICES], visible_count;

CUresult enter_driver(void) {
    pthread_mutex_lock(&driver);
    return initialised ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

void leave_driver(CUresult *entered) {
    (void)entered;
    pthread_mutex_unlock(&driver);
}

static void disable_in_child(void) {
    pthread_mutex_init(&driver, NULL);
    initialised = false;
    forked = true;
}

/* An entry is an index or the start of a UUID. The first one that names no device ends the list. */
static int filter_devices(const char *wanted, const int *all, int count) {
    int chosen = 0;
    for (const char *entry = wanted; *entry && chosen < count; entry += *entry == ',') {
        size_t length = strcspn(entry, ",");
        char *end;
        long index = strtol(entry, &end, 10);
        if (length == 0) break;
        if (end != entry + length)
            for (index = 0; index < count && strncmp(state->devices[all[index]].uuid, entry, length);)
                index++;
        if (index < 0 || index >= count) break;
        visible[chosen++] = all[index];
        entry += length;
    }
    return chosen;
}

/* CUDA runs on a slice, never on the card that holds it. */
static void list_devices(void) {
    int cards[MAX_DEVICES], all[MAX_DEVICES], count = 0;
    for (int place = 0, card_count = devices_on(NO_DEVICE, cards); place < card_count; place++) {
        const struct device *card = &state->devices[cards[place]];
        if (card->lost) continue;
        if (card->mig) count += devices_on(cards[place], all + count);
        else all[count++] = cards[place];
    }
    const char *wanted = getenv("CUDA_VISIBLE_DEVICES");
    if (!wanted) memcpy(visible, all, count * sizeof *all);
    visible_count = wanted ? filter_devices(wanted, all, count) : count;
}

static CUresult find_devices(void) {
    if (!open_node("/dev/nvidiactl")) return CUDA_ERROR_NO_DEVICE;
    if (!open_node("/dev/nvidia-uvm")) return CUDA_ERROR_UNKNOWN;
    open_devices();
    list_devices();
    return visible_count ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

/* After a failure, another call looks again. */
API(cuInit, , 2000, unsigned flags) {
    __attribute__((cleanup(leave_driver))) CUresult entered = enter_driver();
    REQUIRE(flags == 0);
    if (entered == CUDA_SUCCESS || forked) return entered;
    if (!state_attach()) return CUDA_ERROR_NO_DEVICE;
    if (state->fault == FAULT_FAILS) return CUDA_ERROR_UNKNOWN;
    CUresult found = find_devices();
    if (found != CUDA_SUCCESS) {
        close_nodes();
        return found;
    }
    pthread_atfork(NULL, NULL, disable_in_child);
    initialised = true;
    return CUDA_SUCCESS;
}

CUresult find_device(int ordinal, int *device) {
    if (ordinal < 0 || ordinal >= visible_count) return CUDA_ERROR_INVALID_DEVICE;
    *device = visible[ordinal];
    return CUDA_SUCCESS;
}

void check_defined(bool defined, const char *what) {
    if (defined) return;
    fprintf(stderr, "The simulated CUDA driver was given %s. On a real one that is undefined.\n", what);
    abort();
}

API(cuDriverGetVersion, , 2020, int *version) {
    REQUIRE(version);
    *version = DRIVER_VERSION;
    return CUDA_SUCCESS;
}

API(cuDeviceGetCount, , 2000, int *count) {
    ENTER;
    REQUIRE(count);
    *count = visible_count;
    return CUDA_SUCCESS;
}

API(cuDeviceGet, , 2000, int *handle, int ordinal) {
    ENTER_DEVICE(device, handle);
    *handle = ordinal;
    return CUDA_SUCCESS;
}

API(cuDeviceGetName, , 2000, char *name, int size, int ordinal) {
    ENTER_DEVICE(device, name && size > 0);
    snprintf(name, size, "%s", state->devices[device].name);
    return CUDA_SUCCESS;
}

static CUresult write_uuid(unsigned char *bytes, int device) {
    const char *digits = state->devices[device].uuid + strlen("GPU-");
    for (int place = 0; place < 16; place++, digits += 2) {
        digits += *digits == '-';
        sscanf(digits, "%2hhx", &bytes[place]);
    }
    return CUDA_SUCCESS;
}

API(cuDeviceGetUuid, _v2, 11040, unsigned char *bytes, int ordinal) {
    ENTER_DEVICE(device, bytes);
    return write_uuid(bytes, device);
}

/* For a slice, the first version gives its card's UUID. */
API(cuDeviceGetUuid, , 9020, unsigned char *bytes, int ordinal) {
    ENTER_DEVICE(device, bytes);
    int card = state->devices[device].card;
    return write_uuid(bytes, card == NO_DEVICE ? device : card);
}

API(cuDeviceTotalMem, _v2, 3020, size_t *bytes, int ordinal) {
    ENTER_DEVICE(device, bytes);
    *bytes = device_capacity(device);
    return CUDA_SUCCESS;
}

/* Every simulated card has an A100's processors. */
API(cuDeviceGetAttribute, , 2000, int *value, int attribute, int ordinal) {
    ENTER_DEVICE(device, value);
    switch (attribute) {
    case ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = MULTIPROCESSORS; return CUDA_SUCCESS;
    case ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: *value = THREADS_PER_MULTIPROCESSOR; return CUDA_SUCCESS;
    case ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
        *value = state->devices[device].capability_major;
        return CUDA_SUCCESS;
    case ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
        *value = state->devices[device].capability_minor;
        return CUDA_SUCCESS;
    default: return CUDA_ERROR_NOT_SUPPORTED;
    }
}
