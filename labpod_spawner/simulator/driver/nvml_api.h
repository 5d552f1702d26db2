/* NVML's result codes, and the checks that open each of its calls. A device's handle is its entry in the
 * state. */
#pragma once

#include "state.h"

typedef enum {
    NVML_SUCCESS = 0,
    NVML_UNINITIALIZED = 1,
    NVML_INVALID_ARGUMENT = 2,
    NVML_NOT_SUPPORTED = 3,
    NVML_NO_PERMISSION = 4,
    NVML_NOT_FOUND = 6,
    NVML_INSUFFICIENT_SIZE = 7,
    NVML_DRIVER_NOT_LOADED = 9,
    NVML_TIMEOUT = 10,
    NVML_GPU_IS_LOST = 15,
    NVML_ARGUMENT_VERSION_MISMATCH = 25,
    NVML_UNKNOWN = 999,
} nvml_result;

#define TRY(call)                                    \
    do {                                             \
        nvml_result result_ = (call);                \
        if (result_ != NVML_SUCCESS) return result_; \
    } while (0)

nvml_result check_library(const void *answer);
nvml_result check_device(const struct device *device, const void *answer);
/* Figures for the whole of a card in MIG mode need privilege. */
nvml_result check_privilege(const struct device *device);

static inline int index_of(const struct device *device) { return (int)(device - state->devices); }
