/* What the parts of the simulated libcuda share. A call holds one process-wide lock, except while it waits. */
#pragma once

#include <stddef.h>

#include "state.h"

#define DRIVER_VERSION 13000

#define CUDA_RESULTS(X)                       \
    X(CUDA_SUCCESS, 0)                        \
    X(CUDA_ERROR_INVALID_VALUE, 1)            \
    X(CUDA_ERROR_OUT_OF_MEMORY, 2)            \
    X(CUDA_ERROR_NOT_INITIALIZED, 3)          \
    X(CUDA_ERROR_NO_DEVICE, 100)              \
    X(CUDA_ERROR_INVALID_DEVICE, 101)         \
    X(CUDA_ERROR_INVALID_CONTEXT, 201)        \
    X(CUDA_ERROR_NOT_FOUND, 500)              \
    X(CUDA_ERROR_CONTEXT_IS_DESTROYED, 709)   \
    X(CUDA_ERROR_NOT_SUPPORTED, 801)          \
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
#define API(name, suffix, version, ...)                                       \
    EXPORT CUresult name##suffix(__VA_ARGS__);                                \
    __attribute__((constructor)) static void offer_##name##suffix(void) {     \
        offer_entry(#name, #suffix, version, (void *)name##suffix);           \
    }                                                                         \
    EXPORT CUresult name##suffix(__VA_ARGS__)

void offer_entry(const char *name, const char *suffix, int version, void *address);

/* Opens a call: takes the lock until the call returns, and fails before cuInit or after a fork. */
#define ENTER                                                                    \
    __attribute__((cleanup(leave_driver))) CUresult entered_ = enter_driver();   \
    TRY(entered_)

CUresult enter_driver(void);
void leave_driver(CUresult *entered);

/* The device that this process knows as `ordinal`. */
CUresult find_device(int ordinal, int *device);

/* Never freed, so that a stale handle gives an error. `tenant` is NULL while it is destroyed. */
struct context {
    struct tenant *tenant;
    int ordinal;
    int device;
    bool primary;
    int retained;
};

CUresult current_context(struct context **context);

/* Opens a call that needs a current context. */
#define ENTER_CONTEXT(context) \
    ENTER;                     \
    struct context *context;   \
    TRY(current_context(&context))

void free_memory_of(struct context *context);
