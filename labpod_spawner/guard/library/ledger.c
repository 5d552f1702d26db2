#include "ledger.h"

#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "gate.h"

#define SWEEP_BYTE 0

IMPORT(cuDeviceGetCount, int *);

static const struct turn unread = {.paced_until_ns = 1};
const struct turn *_Atomic turn = &unread;

/* With whole cards or a slice, a hook that is under way counts in these, which nobody reads. */
static const struct turn unlimited = {.cap_bytes = UINT64_MAX / 2};
static struct ledger uncounted;

static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;
static struct ledger *_Atomic ledger;
/* Its slot in the workspace's ledger, and the one in which hooks count once CUDA has started. */
static struct slot *joined, *_Atomic own;

static bool lock_slot(int descriptor, const struct slot *slot) {
    return lock_byte(descriptor, LOCK_NOW, F_WRLCK, (const char *)slot - (const char *)ledger);
}

static uint64_t slots_used(void) {
    uint64_t count = ledger->slots_used;
    return count < SLOTS ? count : SLOTS;
}

static void clear(struct slot *slot) {
    slot->generation++;
    slot->allocated_bytes = slot->managed_bytes = 0;
    slot->contexts = 0;
    slot->begun = slot->ended = 0;
    slot->pid = 0;
}

/* Clears the slots of dead processes. One sweeper at a time, or a second would take a slot being cleared for
 * alive. */
static void sweep(void) {
    pthread_mutex_lock(&opening);
    int descriptor = open_file("ledger", O_RDWR);
    if (lock_byte(descriptor, LOCK_WAITING, F_WRLCK, SWEEP_BYTE))
        for (struct slot *slot = ledger->slots; slot < ledger->slots + slots_used(); slot++)
            if (slot->pid && slot != joined && lock_slot(descriptor, slot)) clear(slot);
    if (descriptor >= 0) close(descriptor);
    pthread_mutex_unlock(&opening);
}

static struct slot *claim_slot(int descriptor) {
    struct slot *claimed = NULL;
    if (!lock_byte(descriptor, LOCK_WAITING, F_WRLCK, SWEEP_BYTE)) return NULL;
    for (uint64_t index = 0; index < SLOTS && !claimed; index++) {
        if (!lock_slot(descriptor, &ledger->slots[index])) continue;
        if (index >= ledger->slots_used) ledger->slots_used = index + 1;
        clear(claimed = &ledger->slots[index]);
        claimed->pid = getpid();
    }
    lock_byte(descriptor, LOCK_NOW, F_UNLCK, SWEEP_BYTE);
    return claimed;
}

static void before_fork(void) { pthread_mutex_lock(&opening); }
static void after_fork(void) { pthread_mutex_unlock(&opening); }

/* The child keeps the descriptor, and so the slot's lock. It has the driver's files too, and the driver frees
   nothing of the parent's until the child has ended or called exec. */
static void after_fork_in_child(void) {
    own = joined = NULL;
    after_fork();
}

static struct slot *join_ledger(void) {
    int descriptor = open_file("ledger", O_RDWR);
    if (descriptor < 0) return NULL;
    struct slot *slot = NULL;
    if ((ledger = map_file(descriptor, sizeof *ledger, PROT_READ | PROT_WRITE))) {
        madvise(ledger, sizeof *ledger, MADV_DONTFORK);
        if (!(slot = claim_slot(descriptor))) munmap(ledger, sizeof *ledger);
    }
    /* The slot's lock lasts while either this descriptor or the mapping does. */
    if (!slot) close(descriptor);
    return slot;
}

static void watch_forks(void) { pthread_atfork(before_fork, after_fork, after_fork_in_child); }

bool ledger_join(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    static bool complained;
    const struct turn *host = host_turn();
    pthread_once(&once, watch_forks);
    pthread_mutex_lock(&opening);
    if (!joined && host) {
        turn = host;
        joined = join_ledger();
    }
    bool has_joined = joined;
    if (!joined && !complained) {
        complained = true;
        fprintf(stderr,
                "labpod: this process gets no GPU memory, because the ledger in %s is damaged or already has "
                "%d processes. Restart the workspace.\n",
                guard_folder(), SLOTS);
    }
    pthread_mutex_unlock(&opening);
    return has_joined;
}

static CUresult why_not_started(void) {
    CUresult result = CALL(cuDeviceGetCount, &(int){0});
    return result == CUDA_NOT_FOUND ? CUDA_SUCCESS : result;
}

/* A process that has started CUDA ends with its grant. So the grant of that moment is the one to follow. */
struct slot *own_slot(void) {
    if (own || why_not_started()) return own;
    const struct turn *host = host_turn();
    note_computing();
    if (!host || host->cap_bytes) return own = ledger_join() ? joined : NULL;
    turn = &unlimited;
    ledger = &uncounted;
    step_aside();
    return own = uncounted.slots;
}

CUresult why_no_slot(void) { return why_not_started() ?: CUDA_OUT_OF_MEMORY; }

bool is_capped(void) { return turn != &unlimited; }

struct slot *begin_change(void) {
    keep_driver();
    struct slot *slot = own_slot();
    if (slot) slot->begun++;
    return slot;
}

void end_change(struct slot **slot) {
    if (*slot) (*slot)->ended++;
}

static uint64_t used_bytes(void) {
    const struct turn *limits = turn;
    uint64_t used = 0;
    for (uint64_t index = 0, count = slots_used(); index < count; index++) {
        const struct slot *slot = &ledger->slots[index];
        /* In this order, a context that is being counted is seen twice and never missed. */
        used += slot->allocated_bytes;
        uint64_t measured = limits->measured[index];
        bool is_measured = measured >> 32 == slot->generation;
        used += is_measured ? (measured & UINT32_MAX) << 10 : slot->contexts * limits->context_bytes;
    }
    return used;
}

static uint64_t left_bytes(void) {
    uint64_t used = used_bytes();
    return used < turn->cap_bytes ? turn->cap_bytes - used : 0;
}

/* No lock: each taker adds first and checks after, so two that race cannot both pass the cap. */
static bool try_take(uint64_t bytes) {
    while (bytes <= left_bytes()) {
        own->allocated_bytes += bytes;
        if (used_bytes() <= turn->cap_bytes) return true;
        own->allocated_bytes -= bytes;
        sched_yield();
    }
    return false;
}

bool ledger_take(uint64_t bytes) {
    if (!bytes || try_take(bytes)) return true;
    sweep();
    return try_take(bytes);
}

void ledger_adjust(int64_t bytes) { own->allocated_bytes += bytes; }

void ledger_count_context(int change) {
    own->contexts += change;
    own->generation++;
    if (change > 0) own->allocated_bytes -= turn->context_bytes;
}

uint64_t ledger_left(void) {
    sweep();
    return left_bytes();
}

CUresult ledger_refuse(uint64_t bytes) {
    ledger->refused_bytes = bytes;
    ledger->refused_left_bytes = left_bytes();
    ledger->refused_ns = now_ns();
    return CUDA_OUT_OF_MEMORY;
}

CUresult ledger_note_result(CUresult result) {
    if (result == CUDA_OUT_OF_MEMORY) ledger->starved_ns = now_ns();
    return result;
}
