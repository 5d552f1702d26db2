/* The few questions that several hooks ask the driver. */
#include "driver.h"

#define CAPTURE_MODE_RELAXED 2

IMPORT(cuThreadExchangeStreamCaptureMode, int *);
IMPORT(cuStreamIsCapturing, CUstream, int *);
IMPORT(cuCtxGetCurrent, CUcontext *);
IMPORT(cuCtxGetDevice, int *);

int relax_capture(void) {
    int mode = CAPTURE_MODE_RELAXED;
    CALL(cuThreadExchangeStreamCaptureMode, &mode);
    return mode;
}

void restore_capture_mode(int *mode) { CALL(cuThreadExchangeStreamCaptureMode, mode); }

bool is_capturing(CUstream stream) {
    int status = 0;
    return CALL(cuStreamIsCapturing, stream, &status) != CUDA_SUCCESS || status != 0;
}

CUcontext current_context(void) {
    CUcontext context = NULL;
    CALL(cuCtxGetCurrent, &context);
    return context;
}

int current_device(void) {
    int device = 0;
    CALL(cuCtxGetDevice, &device);
    return device;
}
