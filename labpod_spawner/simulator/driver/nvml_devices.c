/* NVML: starting it, and the cards, their slices and their memory. */
#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include "nvml_api.h"

#define MIG_SLOTS 7
#define P2P_NVLINK 2
#define P2P_OK 0
#define P2P_NOT_SUPPORTED 5

struct memory_v1 {
    unsigned long long total, free, used;
};

struct memory_v2 {
    unsigned version;
    unsigned long long total, reserved, free, used;
};

static _Atomic int users;
static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;

static void unlock_in_child(void) { pthread_mutex_init(&opening, NULL); }

__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(NULL, NULL, unlock_in_child); }

static bool driver_answers(void) {
    while (state->fault == FAULT_HANGS) usleep(20000);
    return state->fault != FAULT_FAILS;
}

nvml_result check_library(const void *answer) {
    if (!users) return NVML_UNINITIALIZED;
    if (!driver_answers()) return NVML_UNKNOWN;
    return answer ? NVML_SUCCESS : NVML_INVALID_ARGUMENT;
}

nvml_result check_device(const struct device *device, const void *answer) {
    TRY(check_library(answer));
    if (device < state->devices || device >= state->devices + state->device_count)
        return NVML_INVALID_ARGUMENT;
    bool card_lost = device->card != NO_DEVICE && state->devices[device->card].lost;
    return device->lost || card_lost || device->position < 0 ? NVML_GPU_IS_LOST : NVML_SUCCESS;
}

nvml_result check_privilege(const struct device *device) {
    return device->mig && geteuid() != 0 ? NVML_NO_PERMISSION : NVML_SUCCESS;
}

static nvml_result copy_text(const char *text, char *buffer, unsigned size) {
    if (strlen(text) >= size) return NVML_INSUFFICIENT_SIZE;
    strcpy(buffer, text);
    return NVML_SUCCESS;
}

static nvml_result open_library(void) {
    if (!open_node("/dev/nvidiactl"))
        return errno == EPERM ? NVML_UNKNOWN : errno == EACCES ? NVML_NO_PERMISSION : NVML_DRIVER_NOT_LOADED;
    open_devices();
    return NVML_SUCCESS;
}

EXPORT nvml_result nvmlInitWithFlags(unsigned flags) {
    (void)flags;
    if (!state_attach() || !driver_answers()) return NVML_DRIVER_NOT_LOADED;
    pthread_mutex_lock(&opening);
    nvml_result result = users ? NVML_SUCCESS : open_library();
    users += result == NVML_SUCCESS;
    pthread_mutex_unlock(&opening);
    return result;
}

EXPORT nvml_result nvmlInit_v2(void) { return nvmlInitWithFlags(0); }

/* The first version, which PyTorch calls to count the cards. */
EXPORT nvml_result nvmlInit(void) { return nvmlInitWithFlags(0); }

EXPORT nvml_result nvmlShutdown(void) {
    pthread_mutex_lock(&opening);
    nvml_result result = users ? NVML_SUCCESS : NVML_UNINITIALIZED;
    if (users && --users == 0) close_nodes();
    pthread_mutex_unlock(&opening);
    return result;
}

EXPORT const char *nvmlErrorString(nvml_result result) { return result ? "Simulated NVML error" : "Success"; }

EXPORT nvml_result nvmlSystemGetDriverVersion(char *version, unsigned size) {
    TRY(check_library(version));
    return copy_text("simulated", version, size);
}

EXPORT nvml_result nvmlDeviceGetCount_v2(unsigned *count) {
    TRY(check_library(count));
    int cards[MAX_DEVICES];
    *count = devices_on(NO_DEVICE, cards);
    return NVML_SUCCESS;
}

EXPORT nvml_result nvmlDeviceGetHandleByIndex_v2(unsigned index, struct device **device) {
    TRY(check_library(device));
    int cards[MAX_DEVICES];
    if (index >= (unsigned)devices_on(NO_DEVICE, cards)) return NVML_INVALID_ARGUMENT;
    TRY(check_device(&state->devices[cards[index]], device));
    *device = &state->devices[cards[index]];
    return NVML_SUCCESS;
}

static struct device *find_uuid(const char *uuid, int on_card) {
    int found[MAX_DEVICES];
    struct device *match = NULL;
    for (int place = 0, count = devices_on(on_card, found); place < count && !match; place++) {
        struct device *device = &state->devices[found[place]];
        match = strcmp(device->uuid, uuid) == 0 ? device : device->mig ? find_uuid(uuid, found[place]) : NULL;
    }
    return match;
}

EXPORT nvml_result nvmlDeviceGetHandleByUUID(const char *uuid, struct device **device) {
    TRY(check_library(uuid ? device : NULL));
    *device = find_uuid(uuid, NO_DEVICE);
    return *device ? check_device(*device, device) : NVML_NOT_FOUND;
}

EXPORT nvml_result nvmlDeviceGetUUID(struct device *device, char *uuid, unsigned size) {
    TRY(check_device(device, uuid));
    return copy_text(device->uuid, uuid, size);
}

EXPORT nvml_result nvmlDeviceGetName(struct device *device, char *name, unsigned size) {
    TRY(check_device(device, name));
    return copy_text(device->name, name, size);
}

EXPORT nvml_result nvmlDeviceGetMemoryInfo_v2(struct device *device, struct memory_v2 *memory) {
    TRY(check_device(device, memory));
    if (memory->version != (sizeof *memory | 2 << 24)) return NVML_ARGUMENT_VERSION_MISMATCH;
    if (!device->total_bytes) return NVML_NOT_SUPPORTED;
    TRY(check_privilege(device));
    memory->total = device->total_bytes;
    memory->reserved = device->reserved_bytes;
    memory->used = device_used(index_of(device));
    memory->free = memory->total - memory->reserved - memory->used;
    return NVML_SUCCESS;
}

/* The first version counts what the driver reserves as used. */
EXPORT nvml_result nvmlDeviceGetMemoryInfo(struct device *device, struct memory_v1 *memory) {
    TRY(check_device(device, memory));
    struct memory_v2 newer = {.version = sizeof newer | 2 << 24};
    TRY(nvmlDeviceGetMemoryInfo_v2(device, &newer));
    *memory = (struct memory_v1){newer.total, newer.free, newer.used + newer.reserved};
    return NVML_SUCCESS;
}

EXPORT nvml_result nvmlDeviceGetComputeMode(struct device *device, int *mode) {
    TRY(check_device(device, mode));
    *mode = device->compute_mode;
    return NVML_SUCCESS;
}

EXPORT nvml_result nvmlDeviceGetCudaComputeCapability(struct device *device, int *major, int *minor) {
    TRY(check_device(device, minor ? major : NULL));
    *major = device->capability_major;
    *minor = device->capability_minor;
    return NVML_SUCCESS;
}

EXPORT nvml_result nvmlDeviceGetPersistenceMode(struct device *device, int *enabled) {
    TRY(check_device(device, enabled));
    *enabled = !device->wake_ns;
    return NVML_SUCCESS;
}

static bool has_mig_hardware(const struct device *device) {
    return device->card == NO_DEVICE &&
           (device->mig || strstr(device->name, "A100") || strstr(device->name, "H100"));
}

EXPORT nvml_result nvmlDeviceGetMigMode(struct device *device, unsigned *current, unsigned *pending) {
    TRY(check_device(device, pending ? current : NULL));
    if (!has_mig_hardware(device)) return NVML_NOT_SUPPORTED;
    *current = *pending = device->mig;
    return NVML_SUCCESS;
}

EXPORT nvml_result nvmlDeviceGetMaxMigDeviceCount(struct device *device, unsigned *count) {
    TRY(check_device(device, count));
    *count = device->mig ? MIG_SLOTS : 0;
    return NVML_SUCCESS;
}

EXPORT nvml_result nvmlDeviceGetMigDeviceHandleByIndex(struct device *card, unsigned slot,
                                                       struct device **slice) {
    TRY(check_device(card, slice));
    if (!card->mig) return NVML_NOT_SUPPORTED;
    if (slot >= MIG_SLOTS) return NVML_INVALID_ARGUMENT;
    int slices[MAX_DEVICES];
    if (slot >= (unsigned)devices_on(index_of(card), slices)) return NVML_NOT_FOUND;
    *slice = &state->devices[slices[slot]];
    return NVML_SUCCESS;
}

EXPORT nvml_result nvmlDeviceGetP2PStatus(struct device *first, struct device *second, int what,
                                          int *status) {
    TRY(check_device(first, status));
    TRY(check_device(second, status));
    bool linked = first->nvlink_group >= 0 && first->nvlink_group == second->nvlink_group;
    *status = linked || what != P2P_NVLINK ? P2P_OK : P2P_NOT_SUPPORTED;
    return NVML_SUCCESS;
}
