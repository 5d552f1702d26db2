/* Streams, and their context's one queue of launches. */
#include <sched.h>
#include <stdlib.h>
#include <time.h>

#include "cuda_api.h"

#define NON_BLOCKING 1
/* As on a card, a launch waits when this many are queued. */
#define MAX_QUEUED (QUEUE_SLOTS / 2)
/* A sleep overshoots by about this much, so the rest of a wait is spent spinning, as the real driver does. */
#define SPIN_NS 120000
#define LONGEST_SLEEP_NS 20000000

CUresult resolve_stream(struct stream *handle, struct stream **stream) {
    static _Thread_local struct stream own;
    if (handle > STREAM_PER_THREAD) {
        if (handle->green && handle->green->destroyed) return CUDA_ERROR_STREAM_DETACHED;
        check_defined(handle->context && handle->life == handle->context->life, "a destroyed stream");
        *stream = handle;
        return CUDA_SUCCESS;
    }
    struct context *context;
    TRY(current_context(&context));
    struct context *green = current_green();
    if (handle == STREAM_PER_THREAD &&
        (own.context != context || own.life != context->life || own.green != green))
        own = (struct stream){context, context->life, .blocking = true, .green = green};
    *stream = handle == STREAM_PER_THREAD ? &own : &(green ?: context)->legacy;
    return CUDA_SUCCESS;
}

CUresult find_stream(struct stream *handle, struct stream **stream) {
    TRY(resolve_stream(handle, stream));
    struct capture *capture = capture_blocking(*stream);
    return capture ? spoil(capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) : CUDA_SUCCESS;
}

/* The least time until the launch can have completed. 0 if it has. */
static uint64_t time_left_ns(struct context *context, uint64_t launch) {
    struct tenant *tenant = context->tenant;
    const struct device *device = &state->devices[context->device];
    uint64_t left_ns = 0;
    state_lock();
    device_advance(context->device);
    for (uint64_t each = tenant->completed; each < launch; each++)
        left_ns += tenant->queue[each % QUEUE_SLOTS].left_ns;
    const struct tenant *running = &state->tenants[device->running];
    if (left_ns && running != tenant && running->completed < running->submitted) {
        uint64_t its_ns = running->queue[running->completed % QUEUE_SLOTS].left_ns;
        left_ns += its_ns < device->slice_left_ns ? its_ns : device->slice_left_ns;
    }
    state_unlock();
    return left_ns;
}

bool has_completed(struct context *context, uint64_t launch) {
    return !launch || !time_left_ns(context, launch);
}

CUresult wait_for(struct context *context, uint64_t launch) {
    uint64_t life = context->life;
    for (uint64_t left_ns; launch && (left_ns = time_left_ns(context, launch));) {
        leave_driver(NULL);
        if (left_ns <= SPIN_NS) sched_yield();
        else
            nanosleep(&(struct timespec){0, left_ns > LONGEST_SLEEP_NS ? LONGEST_SLEEP_NS - SPIN_NS
                                                                       : left_ns - SPIN_NS},
                      NULL);
        enter_driver();
        if (context->life != life) return CUDA_ERROR_CONTEXT_IS_DESTROYED;
    }
    return CUDA_SUCCESS;
}

CUresult submit(struct stream *stream, uint64_t work_ns) {
    if (!work_ns) return CUDA_SUCCESS;
    struct context *context = stream->context;
    struct tenant *tenant = context->tenant;
    while (tenant->submitted >= MAX_QUEUED && !has_completed(context, tenant->submitted - MAX_QUEUED + 1))
        TRY(wait_for(context, tenant->submitted - MAX_QUEUED + 1));
    if (tenant->submitted % (MAX_QUEUED / 2) == 0) note_event_times(context);
    state_lock();
    device_advance(context->device);
    tenant->queue[tenant->submitted % QUEUE_SLOTS].left_ns = work_ns;
    stream->last_launch = ++tenant->submitted;
    state_unlock();
    if (stream->blocking) (stream->green ?: context)->legacy.last_launch = stream->last_launch;
    return CUDA_SUCCESS;
}

API(cuStreamCreate, , 2000, struct stream **stream, unsigned flags) {
    ENTER_CONTEXT(context);
    REQUIRE(stream && flags <= NON_BLOCKING);
    *stream = malloc(sizeof **stream);
    **stream = (struct stream){context, context->life, .blocking = !flags, .green = current_green()};
    return CUDA_SUCCESS;
}

API(cuStreamDestroy, _v2, 4000, struct stream *stream) {
    ENTER;
    if (stream <= STREAM_PER_THREAD) return CUDA_ERROR_INVALID_HANDLE;
    stream->context = NULL;
    return CUDA_SUCCESS;
}

static CUresult get_context(struct stream *stream, struct context **context) {
    ENTER;
    REQUIRE(context);
    TRY(resolve_stream(stream, &stream));
    *context = stream->green ?: stream->context;
    return CUDA_SUCCESS;
}

static CUresult finish(struct stream *stream, bool wait) {
    ENTER;
    TRY(find_stream(stream, &stream));
    if (stream->capture) return spoil(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    TRY(check_unsafe_call());
    if (!wait)
        return has_completed(stream->context, stream->last_launch) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
    TRY(wait_for(stream->context, stream->last_launch));
    release_pooled_memory();
    return CUDA_SUCCESS;
}

STREAM_API(cuStreamGetCtx, , 9020, get_context, (stream, context), struct stream *stream,
           struct context **context)
STREAM_API(cuStreamQuery, , 2000, finish, (stream, false), struct stream *stream)
STREAM_API(cuStreamSynchronize, , 2000, finish, (stream, true), struct stream *stream)
