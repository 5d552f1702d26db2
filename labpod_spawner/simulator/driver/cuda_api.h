/* What the parts of the simulated libcuda share. A call holds one process-wide lock, except while it waits.
 */
#pragma once

#include <stddef.h>

#include "state.h"

#define MULTIPROCESSORS 108
#define THREADS_PER_MULTIPROCESSOR 2048

#define CUDA_RESULTS(X)                            \
    X(CUDA_SUCCESS, 0)                             \
    X(CUDA_ERROR_INVALID_VALUE, 1)                 \
    X(CUDA_ERROR_OUT_OF_MEMORY, 2)                 \
    X(CUDA_ERROR_NOT_INITIALIZED, 3)               \
    X(CUDA_ERROR_DEVICE_UNAVAILABLE, 46)           \
    X(CUDA_ERROR_NO_DEVICE, 100)                   \
    X(CUDA_ERROR_INVALID_DEVICE, 101)              \
    X(CUDA_ERROR_INVALID_CONTEXT, 201)             \
    X(CUDA_ERROR_INVALID_HANDLE, 400)              \
    X(CUDA_ERROR_ILLEGAL_STATE, 401)               \
    X(CUDA_ERROR_NOT_FOUND, 500)                   \
    X(CUDA_ERROR_NOT_READY, 600)                   \
    X(CUDA_ERROR_CONTEXT_IS_DESTROYED, 709)        \
    X(CUDA_ERROR_NOT_SUPPORTED, 801)               \
    X(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, 900)  \
    X(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, 901)  \
    X(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, 906)     \
    X(CUDA_ERROR_CAPTURED_EVENT, 907)              \
    X(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, 908) \
    X(CUDA_ERROR_STREAM_DETACHED, 917)             \
    X(CUDA_ERROR_UNKNOWN, 999)

#define AS_ENUM(name, value) name = value,
typedef enum { CUDA_RESULTS(AS_ENUM) } CUresult;

typedef unsigned long long CUdeviceptr;

#define TRY(call)                                    \
    do {                                             \
        CUresult result_ = (call);                   \
        if (result_ != CUDA_SUCCESS) return result_; \
    } while (0)

#define REQUIRE(condition)                                 \
    do {                                                   \
        if (!(condition)) return CUDA_ERROR_INVALID_VALUE; \
    } while (0)

/* Defines an exported call, which cuGetProcAddress gives for `name` from CUDA `version` on. */
#define API(name, suffix, version, ...)                                   \
    EXPORT CUresult name##suffix(__VA_ARGS__);                            \
    __attribute__((constructor)) static void offer_##name##suffix(void) { \
        offer_entry(#name, #suffix, version, (void *)name##suffix);       \
    }                                                                     \
    EXPORT CUresult name##suffix(__VA_ARGS__)

/* Defines a call and its _ptsz twin, for which a null stream is the thread's own. Both pass `arguments` to
 * `body`. */
#define STREAM_API(name, suffix, version, body, arguments, ...)              \
    API(name, suffix, version, __VA_ARGS__) { return body arguments; }       \
    API(name, suffix##_ptsz, version > 7000 ? version : 7000, __VA_ARGS__) { \
        stream = stream ? stream : STREAM_PER_THREAD;                        \
        return body arguments;                                               \
    }

#define STREAM_LEGACY ((struct stream *)1)
#define STREAM_PER_THREAD ((struct stream *)2)

void offer_entry(const char *name, const char *suffix, int version, void *address);

/* Opens a call: takes the lock until the call returns, and fails before cuInit or after a fork. */
#define ENTER                                                                  \
    __attribute__((cleanup(leave_driver))) CUresult entered_ = enter_driver(); \
    TRY(entered_)

CUresult enter_driver(void);
void leave_driver(CUresult *entered);

/* The device that this process knows as `ordinal`. */
CUresult find_device(int ordinal, int *device);

/* Opens a call about the device `ordinal`. */
#define ENTER_DEVICE(device, answer) \
    ENTER;                           \
    int device;                      \
    REQUIRE(answer);                 \
    TRY(find_device(ordinal, &device))

/* Ends the process where a real driver might crash or might not. */
void check_defined(bool defined, const char *what);

struct capture;
struct context;
struct graph;

/* `last_launch` counts its context's launches. */
struct stream {
    struct context *context;
    uint64_t life, last_launch;
    bool blocking;
    struct capture *capture;
    struct context *green; /* If it is a green context's. `context` is then the primary one. */
};

/* Never freed, so that a stale handle gives an error. `tenant` is NULL while it is destroyed. */
struct context {
    struct tenant *tenant;
    int ordinal;
    int device;
    bool primary;
    int retained;
    uint64_t life;        /* Changes when it is destroyed, which ends its streams and events. */
    uint64_t stack_bytes; /* Of each thread. */
    struct stream legacy;
    /* A green context has only these and a default stream. All else is its primary's. */
    struct context *green_of;
    bool destroyed;
};

/* For a green context it gives the primary one. */
CUresult current_context(struct context **context);
/* The current context if that is a green one, or else NULL. */
struct context *current_green(void);
CUresult cuDevicePrimaryCtxRetain(struct context **retained, int ordinal) EXPORT;
CUresult cuDevicePrimaryCtxRelease_v2(int ordinal) EXPORT;
CUresult resize_stacks(struct context *context, uint64_t stack_bytes);

/* Opens a call that needs a current context. */
#define ENTER_CONTEXT(context) \
    ENTER;                     \
    struct context *context;   \
    TRY(current_context(&context))

CUresult resolve_stream(struct stream *handle, struct stream **stream);
/* The capture that makes this stream unusable, if it is the legacy one. */
struct capture *capture_blocking(const struct stream *stream);
/* Resolves a stream that is about to be used. */
CUresult find_stream(struct stream *handle, struct stream **stream);
/* Fails, and spoils the capture, if one forbids this thread the calls that NVIDIA calls potentially unsafe.
 */
CUresult check_unsafe_call(void);
/* Fails, and spoils it, if the context has a capture under way. */
CUresult check_no_capture(struct context *context);
CUresult spoil(struct capture *capture, CUresult result);
/* The graph that a capturing stream adds to. */
CUresult captured_graph(struct stream *stream, struct graph **graph);

struct graph *new_graph(void);
CUresult run_or_capture(struct stream *stream, uint64_t work_ns);
CUresult submit(struct stream *stream, uint64_t work_ns);
bool has_completed(struct context *context, uint64_t launch);
/* Lets other threads into the driver while it waits. */
CUresult wait_for(struct context *context, uint64_t launch);
void note_event_times(struct context *context);

void free_memory_of(struct context *context);
/* What pools do at each synchronisation. */
void release_pooled_memory(void);
