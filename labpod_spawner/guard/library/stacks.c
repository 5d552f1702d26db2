#include "stacks.h"

#include "hook_contexts.h"
#include "ledger.h"
#include "pools.h"
#include "records.h"

/* A new context has stacks of this size already, and they are part of its own cost. */
#define FIRST_STACK_BYTES 1024
#define LIMIT_STACK_SIZE 0
#define LOCAL_SIZE_BYTES 3
#define MULTIPROCESSOR_COUNT 16
#define MAX_THREADS_PER_MULTIPROCESSOR 39

IMPORT(cuDeviceGetAttribute, int *, int, int);
IMPORT(cuFuncGetAttribute, int *, int, void *);
IMPORT(cuKernelGetAttribute, int *, int, void *, int);

void *_Atomic known_kernels[KNOWN_KERNELS];

void forget_kernels(void) {
    for (int index = 0; index < KNOWN_KERNELS; index++)
        atomic_store_explicit(&known_kernels[index], NULL, memory_order_relaxed);
}

static uint64_t all_stacks_bytes(uint64_t stack_bytes) {
    int processors = 0, threads = 0;
    if (stack_bytes <= FIRST_STACK_BYTES) return 0;
    CALL(cuDeviceGetAttribute, &processors, MULTIPROCESSOR_COUNT, current_device());
    CALL(cuDeviceGetAttribute, &threads, MAX_THREADS_PER_MULTIPROCESSOR, current_device());
    return saturating_product(stack_bytes - FIRST_STACK_BYTES, (uint64_t)processors * threads);
}

static uint64_t charged_bytes(CUcontext context) {
    WITH_RECORDS;
    struct record *record = record_find(STACKS, (uint64_t)context);
    return record ? record->bytes : 0;
}

/* Replaces the context's charge. `taken` is what the ledger was given towards it. */
static void set_charge(CUcontext context, uint64_t bytes, uint64_t taken) {
    struct record *before = record_take(STACKS, (uint64_t)context);
    record_add((struct record){STACKS, (uint64_t)context, bytes, .context = context});
    ledger_adjust(bytes - taken);
    record_freed(before, CUDA_SUCCESS);
}

static CUresult grow_charge(CUcontext context, uint64_t bytes) {
    CHANGING_MEMORY;
    uint64_t before = charged_bytes(context);
    if (bytes <= before) return CUDA_SUCCESS;
    if (!take_memory(bytes - before)) return ledger_refuse(bytes - before);
    set_charge(context, bytes, bytes - before);
    return CUDA_SUCCESS;
}

bool charge_stacks_for(void *kernel) {
    int local_bytes = 0;
    /* A launch takes either a CUfunction or a CUkernel. */
    if (is_capped() && CALL(cuFuncGetAttribute, &local_bytes, LOCAL_SIZE_BYTES, kernel) != CUDA_SUCCESS)
        CALL(cuKernelGetAttribute, &local_bytes, LOCAL_SIZE_BYTES, kernel, current_device());
    uint64_t bytes = all_stacks_bytes(local_bytes);
    if (bytes && grow_charge(owner_of(current_context()), bytes) != CUDA_SUCCESS) return false;
    atomic_store_explicit(place_of(kernel), kernel, memory_order_relaxed);
    return true;
}

HOOK(cuCtxSetLimit, int limit, size_t value) {
    CUcontext context = owner_of(current_context());
    if (limit != LIMIT_STACK_SIZE || !context) return CALL(cuCtxSetLimit, limit, value);
    CHANGING_MEMORY;
    uint64_t before = charged_bytes(context), after = all_stacks_bytes(value);
    CUresult result = grow_charge(context, after) ?: ledger_note_result(CALL(cuCtxSetLimit, limit, value));
    set_charge(context, result == CUDA_SUCCESS ? after : before, 0);
    forget_kernels();
    return result;
}
