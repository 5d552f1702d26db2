/* Stream capture, and the calls that spoil one. */
#include <pthread.h>
#include <stdlib.h>

#include "cuda_api.h"

enum { MODE_GLOBAL, MODE_THREAD_LOCAL, MODE_RELAXED };
enum { STATUS_NONE, STATUS_ACTIVE, STATUS_INVALIDATED };

/* Never freed: an event that was recorded in it may outlive it. */
struct capture {
    struct stream *stream;
    struct graph *graph;
    pthread_t thread;
    int mode;
    bool spoilt;
    struct capture *next;
};

static struct capture *under_way;
static _Thread_local int thread_mode = MODE_GLOBAL;

CUresult spoil(struct capture *capture, CUresult result) {
    capture->spoilt = true;
    return result;
}

struct capture *capture_blocking(const struct stream *stream) {
    for (struct capture *capture = under_way; capture; capture = capture->next)
        if (capture->stream->blocking && stream == &capture->stream->context->legacy) return capture;
    return NULL;
}

CUresult check_unsafe_call(void) {
    for (struct capture *capture = under_way; capture && thread_mode != MODE_RELAXED;
         capture = capture->next) {
        bool own = pthread_equal(capture->thread, pthread_self());
        if (own ? capture->mode != MODE_RELAXED : capture->mode == MODE_GLOBAL && thread_mode == MODE_GLOBAL)
            return spoil(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    }
    return CUDA_SUCCESS;
}

CUresult check_no_capture(struct context *context) {
    for (struct capture *capture = under_way; capture; capture = capture->next)
        if (capture->stream->context == context) return spoil(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    return CUDA_SUCCESS;
}

CUresult captured_graph(struct stream *stream, struct graph **graph) {
    *graph = stream->capture ? stream->capture->graph : NULL;
    return *graph && stream->capture->spoilt ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
}

API(cuThreadExchangeStreamCaptureMode, , 10010, int *mode) {
    ENTER;
    REQUIRE(mode && *mode >= MODE_GLOBAL && *mode <= MODE_RELAXED);
    int before = thread_mode;
    thread_mode = *mode;
    *mode = before;
    return CUDA_SUCCESS;
}

static CUresult begin(struct stream *stream, int mode) {
    ENTER;
    TRY(resolve_stream(stream, &stream));
    REQUIRE(mode >= MODE_GLOBAL && mode <= MODE_RELAXED);
    if (stream == &stream->context->legacy) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (stream->capture) return CUDA_ERROR_ILLEGAL_STATE;
    stream->capture = malloc(sizeof *stream->capture);
    *stream->capture = (struct capture){stream, new_graph(), pthread_self(), mode, .next = under_way};
    under_way = stream->capture;
    return CUDA_SUCCESS;
}

static CUresult end(struct stream *stream, struct graph **graph) {
    ENTER;
    TRY(resolve_stream(stream, &stream));
    REQUIRE(graph);
    struct capture *capture = stream->capture, **link = &under_way;
    if (!capture) return CUDA_ERROR_ILLEGAL_STATE;
    if (capture->mode != MODE_RELAXED && !pthread_equal(capture->thread, pthread_self()))
        return CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD;
    while (*link != capture) link = &(*link)->next;
    *link = capture->next;
    stream->capture = NULL;
    *graph = capture->spoilt ? NULL : capture->graph;
    return capture->spoilt ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
}

static CUresult is_capturing(struct stream *stream, int *status) {
    ENTER;
    TRY(resolve_stream(stream, &stream));
    REQUIRE(status);
    if (capture_blocking(stream)) return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    *status = !stream->capture ? STATUS_NONE : stream->capture->spoilt ? STATUS_INVALIDATED : STATUS_ACTIVE;
    return CUDA_SUCCESS;
}

STREAM_API(cuStreamBeginCapture, _v2, 10010, begin, (stream, mode), struct stream *stream, int mode)
STREAM_API(cuStreamEndCapture, , 10000, end, (stream, graph), struct stream *stream, struct graph **graph)
STREAM_API(cuStreamIsCapturing, , 10000, is_capturing, (stream, status), struct stream *stream, int *status)
