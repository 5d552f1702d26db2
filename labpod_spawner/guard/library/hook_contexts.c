/* Contexts. Each is charged its own overhead, and its end frees all that it allocated. */
#include "hook_contexts.h"

#include <pthread.h>

#include "ledger.h"
#include "pools.h"
#include "queue.h"
#include "records.h"
#include "stacks.h"

#define MAX_DEVICES 64

IMPORT(cuDevicePrimaryCtxGetState, int, unsigned *, int *);
IMPORT(cuCtxFromGreenCtx, CUcontext *, void *);

/* `context` is NULL while it is not active. */
static struct primary {
    CUcontext context;
    int retained;
} primaries[MAX_DEVICES];

static _Atomic bool made_green;

/* A new context may get the address of one that has just ended, so they come and go one at a time. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void forget_in_child(void) {
    pthread_mutex_init(&lock, NULL);
    for (int device = 0; device < MAX_DEVICES; device++) primaries[device] = (struct primary){0};
}

static int lock_contexts(void) {
    static bool watching_forks;
    pthread_mutex_lock(&lock);
    if (!watching_forks) watching_forks = pthread_atfork(NULL, NULL, forget_in_child) == 0;
    return 0;
}

static void unlock_contexts(int *unused) {
    (void)unused;
    pthread_mutex_unlock(&lock);
}

#define CHANGING_CONTEXTS \
    CHANGING_MEMORY;      \
    __attribute__((cleanup(unlock_contexts), unused)) int contexts_ = lock_contexts()

static CUresult created(CUresult result, const CUcontext *context) {
    if (result == CUDA_SUCCESS) {
        record_add((struct record){CONTEXT, (uint64_t)*context, .context = *context});
        ledger_count_context(1);
    } else {
        ledger_adjust(-turn->context_bytes);
    }
    return ledger_note_result(result);
}

#define CREATE(call) \
    (take_memory(turn->context_bytes) ? created(call, context) : ledger_refuse(turn->context_bytes))

CUcontext owner_of(CUcontext context) {
    if (!made_green) return context;
    WITH_RECORDS;
    struct record *green = record_find(GREEN_CONTEXT, (uint64_t)context);
    return green ? green->primary : context;
}

bool is_known_context(CUcontext context) {
    WITH_RECORDS;
    return record_find(CONTEXT, (uint64_t)context);
}

static void ended(CUcontext context) {
    if (!is_known_context(context)) return;
    records_end_context(context);
    forget_kernels();
    ledger_count_context(-1);
    pools_recount();
}

HOOK(cuCtxCreate_v2, CUcontext *context, unsigned flags, int device) {
    CHANGING_CONTEXTS;
    return CREATE(CALL(cuCtxCreate_v2, context, flags, device));
}

HOOK(cuCtxCreate_v3, CUcontext *context, void *affinities, int count, unsigned flags, int device) {
    CHANGING_CONTEXTS;
    return CREATE(CALL(cuCtxCreate_v3, context, affinities, count, flags, device));
}

HOOK(cuCtxCreate_v4, CUcontext *context, void *parameters, unsigned flags, int device) {
    CHANGING_CONTEXTS;
    return CREATE(CALL(cuCtxCreate_v4, context, parameters, flags, device));
}

#define DESTROY_HOOK(name)                          \
    HOOK(name, CUcontext context) {                 \
        CHANGING_CONTEXTS;                          \
        queue_forget_context(context);              \
        CUresult result = CALL(name, context);      \
        if (result == CUDA_SUCCESS) ended(context); \
        return result;                              \
    }

DESTROY_HOOK(cuCtxDestroy)
DESTROY_HOOK(cuCtxDestroy_v2)
DESTROY_HOOK(cuCtxDetach)

static struct primary *primary_of(int device) { return &primaries[(unsigned)device % MAX_DEVICES]; }

static CUresult retain_primary(CUcontext *context, int device);

HOOK(cuDevicePrimaryCtxRetain, CUcontext *context, int device) {
    CHANGING_CONTEXTS;
    return retain_primary(context, device);
}

static CUresult retain_primary(CUcontext *context, int device) {
    struct primary *primary = primary_of(device);
    CUresult result = primary->context ? CALL(cuDevicePrimaryCtxRetain, context, device)
                                       : CREATE(CALL(cuDevicePrimaryCtxRetain, context, device));
    if (result == CUDA_SUCCESS) *primary = (struct primary){*context, primary->retained + 1};
    return result;
}

static CUresult end_primary(struct entry *entry, int device, bool reset) {
    CUresult (*real)(int) = (CUresult (*)(int))real_of(entry);
    if (!real) return CUDA_NOT_FOUND;
    struct primary *primary = primary_of(device);
    if (reset || primary->retained <= 1) queue_forget_context(primary->context);
    CUresult result = real(device);
    if (result != CUDA_SUCCESS) return result;
    primary->retained -= !reset;
    unsigned flags;
    int active = 1;
    CALL(cuDevicePrimaryCtxGetState, device, &flags, &active);
    if (reset || !active) {
        ended(primary->context);
        primary->context = NULL;
    }
    return result;
}

#define PRIMARY_HOOK(name, reset)                         \
    HOOK(name, int device) {                              \
        CHANGING_CONTEXTS;                                \
        return end_primary(&name##_entry, device, reset); \
    }

PRIMARY_HOOK(cuDevicePrimaryCtxRelease, false)
PRIMARY_HOOK(cuDevicePrimaryCtxRelease_v2, false)
PRIMARY_HOOK(cuDevicePrimaryCtxReset, true)
PRIMARY_HOOK(cuDevicePrimaryCtxReset_v2, true)

static void release_primary(int device) { end_primary(&cuDevicePrimaryCtxRelease_v2_entry, device, false); }

static CUcontext context_of_green(void *green) {
    CUcontext context = NULL;
    CALL(cuCtxFromGreenCtx, &context, green);
    return context;
}

/* The driver retains the primary context for a green one, where no hook sees that. So we hold it too, for
   just as long, and it begins and ends in our own calls. */
HOOK(cuGreenCtxCreate, void **green, void *resources, int device, unsigned flags) {
    CHANGING_CONTEXTS;
    CUcontext primary;
    CUresult result = retain_primary(&primary, device);
    if (result != CUDA_SUCCESS) return result;
    result = CALL(cuGreenCtxCreate, green, resources, device, flags);
    if (result == CUDA_SUCCESS) {
        uint64_t key = (uint64_t)context_of_green(*green);
        record_add((struct record){GREEN_CONTEXT, key, .primary = primary, .device = device});
        made_green = true;
    } else {
        release_primary(device);
    }
    return ledger_note_result(result);
}

HOOK(cuGreenCtxDestroy, void *green) {
    CHANGING_CONTEXTS;
    CUcontext context = context_of_green(green);
    queue_forget_context(context);
    struct record *record = record_take(GREEN_CONTEXT, (uint64_t)context);
    CUresult result = CALL(cuGreenCtxDestroy, green);
    if (record && result == CUDA_SUCCESS) release_primary(record->device);
    return record_freed(record, result);
}
