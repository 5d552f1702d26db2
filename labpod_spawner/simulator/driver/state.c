#include "state.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define MOUNTED_STATE "/run/nvidia-sim/state"
/* Each tenant has two locked bytes. Its process's lock gives the pid, and its device file's keeps it alive.
 */
#define STATE_LOCK_BYTE MAX_TENANTS
#define AWAKE_BYTE (MAX_TENANTS + 1)
#define LIFE_BYTE(index) (MAX_TENANTS + 2 + (index))
#define PID_MAX_LIMIT (4 << 20)
/* A card with no memory figures shares the host's RAM. This is how much CUDA gives out there. */
#define UNIFIED_BYTES (128 * 1024 * MIB)

struct state *state;
bool in_container;
char node_root[PATH_MAX - sizeof "/state"];

static char state_path[PATH_MAX];
/* Never closed while we hold a tenant: closing any descriptor of a file drops the process's locks on it. */
static int descriptor = -1;
/* Unlike `descriptor`, a forked child keeps this one. */
static int device_file = -1;
static pthread_mutex_t threads = PTHREAD_MUTEX_INITIALIZER;

static int lock_through(int file, int command, short type, off_t byte, struct flock *answer) {
    struct flock lock = {.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
    int result;
    do result = fcntl(file, command, &lock);
    while (result < 0 && errno == EINTR);
    if (answer) *answer = lock;
    return result;
}

static int lock_byte(int command, short type, off_t byte, struct flock *answer) {
    if (descriptor < 0) descriptor = open(state_path, O_RDWR | O_CLOEXEC);
    return lock_through(descriptor, command, type, byte, answer);
}

/* Unlike F_GETLK, this also reports our own process's locks. */
static bool is_locked(off_t byte, struct flock *holder) {
    return lock_byte(F_OFD_GETLK, F_WRLCK, byte, holder) == 0 && holder->l_type != F_UNLCK;
}

/* A child that kept our descriptor would keep the state locked after we were killed holding it. */
static void forget_descriptor(void) {
    close(descriptor);
    descriptor = -1;
    pthread_mutex_init(&threads, NULL);
}

__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(NULL, NULL, forget_descriptor); }

bool state_open(const char *path, bool create) {
    int opened = open(path, O_RDWR | O_CLOEXEC | (create ? O_CREAT : 0), 0666);
    if (opened < 0) return false;
    bool sized = !create || (fchmod(opened, 0666) == 0 && ftruncate(opened, sizeof *state) == 0);
    void *mapped =
        sized ? mmap(NULL, sizeof *state, PROT_READ | PROT_WRITE, MAP_SHARED, opened, 0) : MAP_FAILED;
    if (mapped == MAP_FAILED) {
        close(opened);
        return false;
    }
    snprintf(state_path, sizeof state_path, "%s", path);
    descriptor = opened;
    state = mapped;
    return true;
}

bool state_attach(void) {
    if (state) return true;
    in_container = access(MOUNTED_STATE, F_OK) == 0;
    if (in_container) return state_open(MOUNTED_STATE, false);
    Dl_info library;
    const char *slash = dladdr(&state, &library) ? strrchr(library.dli_fname, '/') : NULL;
    if (!slash) return false;
    char path[PATH_MAX];
    snprintf(node_root, sizeof node_root, "%.*s", (int)(slash - library.dli_fname), library.dli_fname);
    snprintf(path, sizeof path, "%s/state", node_root);
    return state_open(path, false);
}

void keep_awake(void) {
    if (device_file < 0) device_file = open(state_path, O_RDWR | O_CLOEXEC);
    for (int index = 0; index < state->device_count; index++)
        if (state->devices[index].wake_ns && !is_locked(AWAKE_BYTE, &(struct flock){0}))
            usleep(state->devices[index].wake_ns / 1000);
    lock_through(device_file, F_OFD_SETLK, F_RDLCK, AWAKE_BYTE, NULL);
}

void let_sleep(void) { lock_through(device_file, F_OFD_SETLK, F_UNLCK, AWAKE_BYTE, NULL); }

void state_lock(void) {
    pthread_mutex_lock(&threads);
    lock_byte(F_OFD_SETLKW, F_WRLCK, STATE_LOCK_BYTE, NULL);
}

void state_unlock(void) {
    lock_byte(F_OFD_SETLK, F_UNLCK, STATE_LOCK_BYTE, NULL);
    pthread_mutex_unlock(&threads);
}

static uint64_t pid_namespace(void) {
    struct stat found;
    return stat("/proc/self/ns/pid", &found) == 0 ? found.st_ino : 0;
}

bool tenant_lives(const struct tenant *tenant) {
    return tenant->taken && is_locked(LIFE_BYTE(tenant - state->tenants), &(struct flock){0});
}

int tenant_pid(struct tenant *tenant) {
    struct flock holder;
    int index = tenant - state->tenants;
    if (tenant->taken && is_locked(index, &holder)) {
        if (!in_container) tenant->host_pid = holder.l_pid;
        return holder.l_pid;
    }
    if (!tenant_lives(tenant)) return -1;
    if (tenant->pid_namespace == pid_namespace()) return tenant->own_pid;
    /* If the host never saw it, any pid that no process can have is as good as its own. */
    return in_container ? 0 : tenant->host_pid ?: PID_MAX_LIMIT + index;
}

void tenant_clear(struct tenant *tenant) {
    if (!tenant->taken) return;
    tenant->used_bytes = tenant->submitted = tenant->completed = 0;
    memset(tenant->use, 0, sizeof tenant->use);
    tenant->taken = false;
}

static void clear_the_dead(void) {
    for (int index = 0; index < state->tenant_count; index++)
        if (!tenant_lives(&state->tenants[index])) tenant_clear(&state->tenants[index]);
}

struct tenant *tenant_claim(int device, bool graphics) {
    struct tenant *claimed = NULL;
    state_lock();
    clear_the_dead();
    for (int index = 0; index < MAX_TENANTS && !claimed; index++) {
        if (state->tenants[index].taken || lock_byte(F_SETLK, F_WRLCK, index, NULL) < 0) continue;
        claimed = &state->tenants[index];
        lock_through(device_file, F_OFD_SETLK, F_WRLCK, LIFE_BYTE(index), NULL);
        claimed->pid_namespace = pid_namespace();
        claimed->own_pid = getpid();
        claimed->host_pid = 0;
        claimed->device = device;
        claimed->graphics = graphics;
        claimed->taken = true;
        if (index >= state->tenant_count) state->tenant_count = index + 1;
    }
    state_unlock();
    return claimed;
}

void tenant_release(struct tenant *tenant) {
    state_lock();
    tenant_clear(tenant);
    lock_byte(F_SETLK, F_UNLCK, tenant - state->tenants, NULL);
    lock_through(device_file, F_OFD_SETLK, F_UNLCK, LIFE_BYTE(tenant - state->tenants), NULL);
    state_unlock();
}

uint64_t device_capacity(int device) {
    const struct device *found = &state->devices[device];
    return found->total_bytes ? found->total_bytes - found->reserved_bytes : UNIFIED_BYTES;
}

static uint64_t sum_used(int device, bool only_living) {
    uint64_t used = 0;
    for (int index = 0; index < state->tenant_count; index++) {
        const struct tenant *tenant = &state->tenants[index];
        const struct device *on = &state->devices[tenant->device];
        bool counts = on->memory_of == state->devices[device].memory_of || on->card == device;
        if (counts && (!only_living || tenant_lives(tenant))) used += tenant->used_bytes;
    }
    return used;
}

uint64_t device_used(int device) { return sum_used(device, true); }

static bool try_take(struct tenant *tenant, uint64_t bytes) {
    tenant->used_bytes += bytes;
    if (sum_used(tenant->device, false) <= device_capacity(tenant->device)) return true;
    tenant->used_bytes -= bytes;
    return false;
}

bool tenant_take(struct tenant *tenant, uint64_t bytes) {
    if (bytes > device_capacity(tenant->device)) return false;
    if (try_take(tenant, bytes)) return true;
    state_lock();
    clear_the_dead();
    bool taken = try_take(tenant, bytes);
    state_unlock();
    return taken;
}

void tenant_give(struct tenant *tenant, uint64_t bytes) { tenant->used_bytes -= bytes; }
