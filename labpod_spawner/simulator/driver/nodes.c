/* The device nodes that a library has open. They decide which devices its process has. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "state.h"

static int held[2 + 2 * MAX_DEVICES], held_count;
static bool reached[MAX_DEVICES];

/* No driver answers at a simulated node, so an open that Linux allows ends in that driver's own error.
   The host's nodes may be on a file system that allows no devices, so there we only ask. */
static bool may_open(const char *path) {
    if (!in_container) return access(path, R_OK | W_OK) == 0;
    int opened = open(path, O_RDWR | O_CLOEXEC);
    return opened < 0 ? errno == EIO || errno == ENXIO : close(opened) == 0;
}

bool open_node(const char *node) {
    char path[PATH_MAX + 64];
    snprintf(path, sizeof path, "%s%s", node_root, node);
    int opened = may_open(path) ? open(path, O_PATH | O_CLOEXEC) : -1;
    if (opened >= 0) held[held_count++] = opened;
    return opened >= 0;
}

static void close_from(int first) {
    while (held_count > first) close(held[--held_count]);
}

/* A slice needs its card's node, and those of its GPU instance and its compute instance. */
static bool open_device(const struct device *device) {
    if (device->position < 0) return false;
    if (device->card == NO_DEVICE) return open_node(device->nodes[0]);
    int before = held_count;
    if (reached[device->card] && open_node(device->nodes[0]) && open_node(device->nodes[1])) return true;
    close_from(before);
    return false;
}

void open_devices(void) {
    for (int index = 0; index < MAX_DEVICES; index++) {
        /* The host's library makes the node of a device that the machine gains later. */
        bool is_there = index < state->device_count && state->devices[index].position >= 0;
        reached[index] = is_there ? open_device(&state->devices[index]) : !in_container;
    }
    keep_awake();
}

void close_nodes(void) {
    close_from(0);
    let_sleep();
}

int devices_on(int card, int found[MAX_DEVICES]) {
    int count = 0;
    for (int index = 0; index < state->device_count; index++) {
        const struct device *device = &state->devices[index];
        if (device->card != card || device->position < 0 || !reached[index]) continue;
        int place = count++;
        for (; place > 0 && state->devices[found[place - 1]].position > device->position; place--)
            found[place] = found[place - 1];
        found[place] = index;
    }
    return count;
}
