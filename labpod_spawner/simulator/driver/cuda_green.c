/* Green contexts. Each is a part of its device's primary context, which it retains. It has streams and events
   of its own, and here always all of the card's processors. */
#include <stdlib.h>

#include "cuda_api.h"

#define RESOURCE_PROCESSORS 1
#define NON_BLOCKING 1

/* How CUdevResource begins. */
struct resource {
    int type;
    char internal[92];
    unsigned processors;
};

API(cuDeviceGetDevResource, , 12040, int ordinal, struct resource *resource, int type) {
    ENTER_DEVICE(device, resource);
    if (type != RESOURCE_PROCESSORS) return CUDA_ERROR_NOT_SUPPORTED;
    *resource = (struct resource){type, .processors = MULTIPROCESSORS};
    return CUDA_SUCCESS;
}

API(cuDevResourceGenerateDesc, , 12040, void **description, const struct resource *resources,
    unsigned count) {
    static char whole_card;
    ENTER;
    REQUIRE(description && resources && count);
    *description = &whole_card;
    return CUDA_SUCCESS;
}

/* A CUgreenCtx is not a CUcontext, so the two handles differ. */
struct green {
    uint64_t unused;
    struct context context;
};

API(cuGreenCtxCreate, , 12040, struct green **created, void *description, int ordinal, unsigned flags) {
    REQUIRE(created && description && flags <= 1);
    struct context *primary;
    TRY(cuDevicePrimaryCtxRetain(&primary, ordinal));
    ENTER;
    *created = calloc(1, sizeof **created);
    struct context *green = &(*created)->context;
    green->green_of = primary;
    green->legacy = (struct stream){primary, primary->life, .green = green};
    return CUDA_SUCCESS;
}

#define ENTER_GREEN \
    ENTER;          \
    REQUIRE(green); \
    if (green->context.destroyed) return CUDA_ERROR_CONTEXT_IS_DESTROYED

static CUresult mark_destroyed(struct green *green) {
    ENTER_GREEN;
    green->context.destroyed = true;
    return CUDA_SUCCESS;
}

API(cuGreenCtxDestroy, , 12040, struct green *green) {
    TRY(mark_destroyed(green));
    return cuDevicePrimaryCtxRelease_v2(green->context.green_of->ordinal);
}

API(cuCtxFromGreenCtx, , 12040, struct context **context, struct green *green) {
    ENTER_GREEN;
    REQUIRE(context);
    *context = &green->context;
    return CUDA_SUCCESS;
}

API(cuGreenCtxStreamCreate, , 12050, struct stream **stream, struct green *green, unsigned flags,
    int priority) {
    (void)priority;
    ENTER_GREEN;
    REQUIRE(stream && flags == NON_BLOCKING);
    struct context *primary = green->context.green_of;
    *stream = malloc(sizeof **stream);
    **stream = (struct stream){primary, primary->life, .green = &green->context};
    return CUDA_SUCCESS;
}
