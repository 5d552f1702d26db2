/* The one file that every process of a simulated machine maps: its devices, and who holds what on them. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#define EXPORT __attribute__((visibility("default")))

#define DRIVER_VERSION 13050
#define MIB ((uint64_t)1 << 20)
#define MAX_DEVICES 128
#define MAX_TENANTS 512
#define NO_DEVICE (-1)
#define QUEUE_SLOTS 1024
#define USE_PERIODS 16
#define USE_PERIOD_NS 100000000ull
#define MAX_XIDS 64

enum { COMPUTE_DEFAULT = 0, COMPUTE_PROHIBITED = 2, COMPUTE_EXCLUSIVE_PROCESS = 3 };

struct device {
    char uuid[48];
    char name[96];
    char nodes[2][48];    /* A card's node, or a slice's two. */
    uint64_t total_bytes; /* 0 where the card has no memory figures. */
    uint64_t reserved_bytes;
    int32_t card;         /* For a slice, the card that it is on. Otherwise NO_DEVICE. */
    int32_t memory_of;    /* Itself, unless it shares the memory of a sibling compute instance. */
    int32_t position;     /* Its place among the cards, or among its card's slices. -1 once removed. */
    int32_t nvlink_group; /* -1 without NVLink. */
    bool mig;
    int32_t compute_mode, capability_major, capability_minor;
    uint64_t context_bytes;
    uint64_t wake_ns; /* 0 in persistence mode. */
    _Atomic bool lost;
    /* How far its work has been played out, whose time slice it is, and how much of that is left. */
    uint64_t clock_ns, slice_left_ns, checked_ns;
    int32_t running;
};

/* A context, or a process's memory that belongs to no context. As in the driver's nv.c, it belongs to an open
   file, so it lasts until its process and the children that it forked have all ended or called exec. */
struct tenant {
    _Atomic bool taken;
    bool graphics;
    int32_t device;
    /* For when its process has ended: the pid in its own namespace, and the one that the host last saw. */
    uint64_t pid_namespace;
    int32_t own_pid;
    _Atomic int32_t host_pid;
    _Atomic uint64_t used_bytes;
    /* Its launches, which run in order. These fields and the device's clock need the state's lock. */
    uint64_t submitted, completed;
    struct {
        uint64_t left_ns, finished_ns;
    } queue[QUEUE_SLOTS];
    struct {
        uint64_t period, busy_ns;
    } use[USE_PERIODS];
};

enum fault { FAULT_NONE, FAULT_FAILS, FAULT_HANGS };

struct state {
    _Atomic int32_t fault;
    _Atomic int32_t device_count;
    _Atomic int32_t tenant_count;
    _Atomic uint32_t xid_count;
    struct {
        int32_t device, code;
    } xids[MAX_XIDS];
    struct device devices[MAX_DEVICES];
    struct tenant tenants[MAX_TENANTS];
};

extern struct state *state;
extern bool in_container;
/* What stands before /dev: nothing in a container, and on the host the machine's folder. */
extern char node_root[];

bool state_open(const char *path, bool create);
/* Finds the file that CDI mounted, or else the one beside this library. */
bool state_attach(void);
/* Without persistence mode, the first process to wake the cards waits for that. */
void keep_awake(void);
void let_sleep(void);
void state_lock(void);
void state_unlock(void);

/* Opens the node and keeps it open. If it cannot, errno says why. */
bool open_node(const char *node);
/* Does so for each device that it can. Those are the process's devices, until `close_nodes`. */
void open_devices(void);
void close_nodes(void);
/* The cards that this process can see (with NO_DEVICE), or one card's slices, in order. Returns how many. */
int devices_on(int card, int found[MAX_DEVICES]);

struct tenant *tenant_claim(int device, bool graphics);
void tenant_release(struct tenant *tenant);
bool tenant_lives(const struct tenant *tenant);
/* -1 if the tenant is gone, and 0 if it is in a pid namespace that we cannot see into. */
int tenant_pid(struct tenant *tenant);
bool tenant_take(struct tenant *tenant, uint64_t bytes);
void tenant_give(struct tenant *tenant, uint64_t bytes);

uint64_t device_capacity(int device);
uint64_t device_used(int device);

uint64_t now_ns(void);
/* Plays out the device's work up to now. The caller has the state's lock. */
void device_advance(int device);
void tenant_clear(struct tenant *tenant);
