/* What Python uses to lay out a simulated machine and to break it. No real driver has these calls. */
#include <stdio.h>
#include <string.h>

#include "state.h"

static int find(const char *uuid) {
    for (int index = 0; uuid && index < state->device_count; index++)
        if (strcmp(state->devices[index].uuid, uuid) == 0) return index;
    return NO_DEVICE;
}

EXPORT bool sim_open(const char *path) { return state_open(path, true); }

/* Adds the device, or changes the one with this UUID. Its tenants stay. */
EXPORT bool sim_put_device(const char *uuid, const char *name, const char *nodes, uint64_t total_mb,
                           uint64_t reserved_mb, const char *card, const char *memory_of, int position,
                           int nvlink_group, bool mig) {
    int index = find(uuid);
    bool added = index == NO_DEVICE;
    if (added && (index = state->device_count) == MAX_DEVICES) return false;
    struct device *device = &state->devices[index];
    snprintf(device->uuid, sizeof device->uuid, "%s", uuid);
    snprintf(device->name, sizeof device->name, "%s", name);
    sscanf(nodes, "%47s %47s", device->nodes[0], device->nodes[1]);
    device->total_bytes = total_mb * MIB;
    device->reserved_bytes = reserved_mb * MIB;
    device->card = find(card);
    device->memory_of = find(memory_of) == NO_DEVICE ? index : find(memory_of);
    device->position = position;
    device->nvlink_group = nvlink_group;
    device->mig = mig;
    device->lost = false;
    state->device_count += added;
    return true;
}

EXPORT bool sim_set_behaviour(const char *uuid, uint64_t context_mb, int compute_mode, uint64_t wake_s,
                              int major, int minor) {
    if (find(uuid) == NO_DEVICE) return false;
    struct device *device = &state->devices[find(uuid)];
    device->context_bytes = context_mb * MIB;
    device->compute_mode = compute_mode;
    device->wake_ns = wake_s * 1000000000;
    device->capability_major = major;
    device->capability_minor = minor;
    return true;
}

/* `uuids` is one text that holds the UUID of each device that stays. */
EXPORT void sim_keep_only(const char *uuids) {
    for (int index = 0; index < state->device_count; index++)
        if (!strstr(uuids, state->devices[index].uuid)) state->devices[index].position = -1;
}

EXPORT void sim_set_fault(int fault) { state->fault = fault; }

EXPORT bool sim_lose(const char *uuid) {
    int index = find(uuid);
    if (index != NO_DEVICE) state->devices[index].lost = true;
    return index != NO_DEVICE;
}

EXPORT bool sim_raise_xid(const char *uuid, int code) {
    if (find(uuid) == NO_DEVICE) return false;
    state->xids[state->xid_count % MAX_XIDS].device = find(uuid);
    state->xids[state->xid_count % MAX_XIDS].code = code;
    state->xid_count++;
    return true;
}
