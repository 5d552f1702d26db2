/* Contexts. Each takes some memory of its own, and destroying one frees all that it allocated. */
#include <stdlib.h>
#include <unistd.h>

#include "cuda_api.h"

#define MAX_STACK 64
#define LIMIT_STACK_SIZE 0
#define RESIDENT_THREADS (MULTIPROCESSORS * THREADS_PER_MULTIPROCESSOR)

static struct context primaries[MAX_DEVICES];
static _Thread_local struct context *stack[MAX_STACK];
static _Thread_local int depth;

CUresult current_context(struct context **context) {
    if (!depth) return CUDA_ERROR_INVALID_CONTEXT;
    struct context *top = stack[depth - 1];
    *context = top->green_of ?: top;
    return (*context)->tenant && !top->destroyed ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

struct context *current_green(void) { return depth && stack[depth - 1]->green_of ? stack[depth - 1] : NULL; }

static bool takes_a_context(int device) {
    if (state->devices[device].compute_mode != COMPUTE_EXCLUSIVE_PROCESS)
        return state->devices[device].compute_mode == COMPUTE_DEFAULT;
    for (int index = 0; index < state->tenant_count; index++) {
        int pid = state->tenants[index].device == device ? tenant_pid(&state->tenants[index]) : -1;
        if (pid >= 0 && pid != getpid()) return false;
    }
    return true;
}

static CUresult activate(struct context *context, int ordinal) {
    TRY(find_device(ordinal, &context->device));
    if (context->tenant) return CUDA_SUCCESS;
    if (!takes_a_context(context->device)) return CUDA_ERROR_DEVICE_UNAVAILABLE;
    struct tenant *tenant = tenant_claim(context->device, false);
    if (!tenant) return CUDA_ERROR_OUT_OF_MEMORY;
    if (!tenant_take(tenant, state->devices[context->device].context_bytes)) {
        tenant_release(tenant);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    context->ordinal = ordinal;
    context->tenant = tenant;
    context->stack_bytes = 0;
    context->legacy = (struct stream){.context = context, .life = context->life};
    return CUDA_SUCCESS;
}

static void deactivate(struct context *context) {
    if (!context->tenant) return;
    free_memory_of(context);
    tenant_release(context->tenant);
    context->tenant = NULL;
    context->life++;
}

static CUresult create_context(struct context **created, int ordinal) {
    ENTER;
    REQUIRE(created && depth < MAX_STACK);
    struct context *context = calloc(1, sizeof *context);
    CUresult result = activate(context, ordinal);
    if (result == CUDA_SUCCESS) *created = stack[depth++] = context;
    else free(context);
    return result;
}

API(cuCtxCreate, _v2, 3020, struct context **created, unsigned flags, int ordinal) {
    (void)flags;
    return create_context(created, ordinal);
}

API(cuCtxCreate, _v3, 11040, struct context **created, void *affinities, int count, unsigned flags,
    int ordinal) {
    (void)affinities, (void)flags;
    return count ? CUDA_ERROR_NOT_SUPPORTED : create_context(created, ordinal);
}

API(cuCtxCreate, _v4, 12050, struct context **created, void *parameters, unsigned flags, int ordinal) {
    (void)parameters, (void)flags;
    return create_context(created, ordinal);
}

API(cuCtxDestroy, _v2, 4000, struct context *context) {
    ENTER;
    REQUIRE(context);
    if (context->primary || !context->tenant) return CUDA_ERROR_INVALID_CONTEXT;
    deactivate(context);
    depth -= depth && stack[depth - 1] == context;
    return CUDA_SUCCESS;
}

API(cuCtxDestroy, , 2000, struct context *context) { return cuCtxDestroy_v2(context); }
API(cuCtxDetach, , 2000, struct context *context) { return cuCtxDestroy_v2(context); }

#define ENTER_PRIMARY(context)           \
    ENTER;                               \
    int device_;                         \
    TRY(find_device(ordinal, &device_)); \
    struct context *context = &primaries[ordinal]

API(cuDevicePrimaryCtxRetain, , 7000, struct context **retained, int ordinal) {
    ENTER_PRIMARY(context);
    REQUIRE(retained);
    TRY(activate(context, ordinal));
    context->primary = true;
    context->retained++;
    *retained = context;
    return CUDA_SUCCESS;
}

static CUresult release_primary(int ordinal) {
    ENTER_PRIMARY(context);
    if (!context->retained) return CUDA_ERROR_INVALID_CONTEXT;
    if (--context->retained == 0) deactivate(context);
    return CUDA_SUCCESS;
}

static CUresult reset_primary(int ordinal) {
    ENTER_PRIMARY(context);
    deactivate(context);
    return CUDA_SUCCESS;
}

API(cuDevicePrimaryCtxRelease, , 7000, int ordinal) { return release_primary(ordinal); }
API(cuDevicePrimaryCtxRelease, _v2, 11000, int ordinal) { return release_primary(ordinal); }
API(cuDevicePrimaryCtxReset, , 7000, int ordinal) { return reset_primary(ordinal); }
API(cuDevicePrimaryCtxReset, _v2, 11000, int ordinal) { return reset_primary(ordinal); }

API(cuDevicePrimaryCtxGetState, , 7000, int ordinal, unsigned *flags, int *active) {
    ENTER_PRIMARY(context);
    REQUIRE(flags && active);
    *flags = 0;
    *active = context->tenant != NULL;
    return CUDA_SUCCESS;
}

API(cuCtxGetCurrent, , 4000, struct context **context) {
    ENTER;
    REQUIRE(context);
    *context = depth ? stack[depth - 1] : NULL;
    return CUDA_SUCCESS;
}

API(cuCtxSetCurrent, , 4000, struct context *context) {
    ENTER;
    depth -= depth > 0;
    if (context) stack[depth++] = context;
    return CUDA_SUCCESS;
}

API(cuCtxPushCurrent, _v2, 4000, struct context *context) {
    ENTER;
    REQUIRE(context && depth < MAX_STACK);
    stack[depth++] = context;
    return CUDA_SUCCESS;
}

API(cuCtxPopCurrent, _v2, 4000, struct context **popped) {
    ENTER;
    if (!depth) return CUDA_ERROR_INVALID_CONTEXT;
    depth--;
    if (popped) *popped = stack[depth];
    return CUDA_SUCCESS;
}

API(cuCtxGetDevice, , 2000, int *ordinal) {
    ENTER_CONTEXT(context);
    REQUIRE(ordinal);
    *ordinal = context->ordinal;
    return CUDA_SUCCESS;
}

API(cuCtxSynchronize, _v2, 13000, struct context *context) {
    ENTER;
    if (!context) TRY(current_context(&context));
    context = context->green_of ?: context;
    if (!context->tenant) return CUDA_ERROR_CONTEXT_IS_DESTROYED;
    TRY(check_no_capture(context));
    TRY(wait_for(context, context->tenant->submitted));
    release_pooled_memory();
    return CUDA_SUCCESS;
}

API(cuCtxSynchronize, , 2000, void) { return cuCtxSynchronize_v2(NULL); }

/* A larger stack takes local memory for every thread that the card can hold, with no call that allocates. */
CUresult resize_stacks(struct context *context, uint64_t stack_bytes) {
    uint64_t before = context->stack_bytes * RESIDENT_THREADS, after = stack_bytes * RESIDENT_THREADS;
    if (after < before) tenant_give(context->tenant, before - after);
    else if (!tenant_take(context->tenant, after - before)) return CUDA_ERROR_OUT_OF_MEMORY;
    context->stack_bytes = stack_bytes;
    return CUDA_SUCCESS;
}

API(cuCtxSetLimit, , 3010, int limit, size_t value) {
    ENTER_CONTEXT(context);
    if (limit != LIMIT_STACK_SIZE) return CUDA_ERROR_NOT_SUPPORTED;
    REQUIRE(value <= MIB / 2);
    return resize_stacks(context, value);
}
