/* Events. One completes with the launch before it, so its time includes the neighbours' slices. */
#include <stdlib.h>

#include "cuda_api.h"

#define DISABLE_TIMING 2

/* Never freed, so that a stale handle is caught. `time_ns` is final once `settled`. */
struct event {
    struct context *context;
    uint64_t life, launch, time_ns;
    bool timed, settled, destroyed;
    struct capture *capture;
    struct context *green;
    struct event *next_timed;
};

static struct event *timed_events;

static bool is_alive(const struct event *event) {
    return !event->destroyed && event->life == event->context->life &&
           !(event->green && event->green->destroyed);
}

static bool settle(struct event *event) {
    if (event->settled || !has_completed(event->context, event->launch)) return event->settled;
    const struct tenant *tenant = event->context->tenant;
    if (event->launch && tenant->submitted - event->launch < QUEUE_SLOTS) {
        uint64_t finished_ns = tenant->queue[(event->launch - 1) % QUEUE_SLOTS].finished_ns;
        if (finished_ns > event->time_ns) event->time_ns = finished_ns;
    }
    return event->settled = true;
}

/* The queue's slots are used again, so times are copied out before then. */
void note_event_times(struct context *context) {
    for (struct event **link = &timed_events, *event; (event = *link);) {
        if (is_alive(event) && event->context == context) settle(event);
        if (is_alive(event)) link = &event->next_timed;
        else *link = event->next_timed;
    }
}

#define ENTER_EVENT                               \
    ENTER;                                        \
    if (!event) return CUDA_ERROR_INVALID_HANDLE; \
    check_defined(is_alive(event), "a destroyed event")

API(cuEventCreate, , 2000, struct event **event, unsigned flags) {
    ENTER_CONTEXT(context);
    REQUIRE(event);
    *event = malloc(sizeof **event);
    **event = (struct event){context, context->life, .timed = !(flags & DISABLE_TIMING), .settled = true,
                             .green = current_green()};
    if ((*event)->timed) (*event)->next_timed = timed_events, timed_events = *event;
    return CUDA_SUCCESS;
}

API(cuEventDestroy, _v2, 4000, struct event *event) {
    ENTER_EVENT;
    event->destroyed = true;
    return CUDA_SUCCESS;
}

static CUresult record(struct event *event, struct stream *stream) {
    ENTER_EVENT;
    TRY(find_stream(stream, &stream));
    if (stream->context != event->context || stream->green != event->green) return CUDA_ERROR_INVALID_HANDLE;
    event->capture = stream->capture;
    event->launch = stream->last_launch;
    event->time_ns = now_ns();
    event->settled = false;
    return CUDA_SUCCESS;
}

STREAM_API(cuEventRecord, , 2000, record, (event, stream), struct event *event, struct stream *stream)

static CUresult check_may_ask(struct event *event) {
    return event->capture ? spoil(event->capture, CUDA_ERROR_CAPTURED_EVENT) : check_unsafe_call();
}

API(cuEventQuery, , 2000, struct event *event) {
    ENTER_EVENT;
    TRY(check_may_ask(event));
    return settle(event) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

API(cuEventSynchronize, , 2000, struct event *event) {
    ENTER_EVENT;
    TRY(check_may_ask(event));
    TRY(wait_for(event->context, event->launch));
    release_pooled_memory();
    return CUDA_SUCCESS;
}

API(cuEventElapsedTime, _v2, 12080, float *milliseconds, struct event *start, struct event *event) {
    ENTER_EVENT;
    REQUIRE(milliseconds);
    if (!start || !start->timed || !event->timed || !start->time_ns || !event->time_ns)
        return CUDA_ERROR_INVALID_HANDLE;
    if (!settle(start) || !settle(event)) return CUDA_ERROR_NOT_READY;
    *milliseconds = (int64_t)(event->time_ns - start->time_ns) / 1e6;
    return CUDA_SUCCESS;
}

API(cuEventElapsedTime, , 2000, float *milliseconds, struct event *start, struct event *event) {
    return cuEventElapsedTime_v2(milliseconds, start, event);
}
