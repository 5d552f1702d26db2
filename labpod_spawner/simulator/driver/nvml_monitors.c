/* NVML: what monitors such as nvitop and gpustat ask besides memory and processes. */
#include <stdio.h>

#include "nvml_api.h"

struct pci {
    char short_id[16];
    unsigned domain, bus, device, device_id, subsystem_id;
    char id[32];
};

EXPORT nvml_result nvmlSystemGetCudaDriverVersion(int *version) {
    TRY(check_library(version));
    *version = DRIVER_VERSION;
    return NVML_SUCCESS;
}

EXPORT nvml_result nvmlSystemGetCudaDriverVersion_v2(int *version) {
    return nvmlSystemGetCudaDriverVersion(version);
}

EXPORT nvml_result nvmlDeviceGetIndex(struct device *device, unsigned *index) {
    TRY(check_device(device, index));
    int found[MAX_DEVICES], count = devices_on(device->card, found);
    for (*index = 0; (int)*index < count; ++*index)
        if (found[*index] == index_of(device)) return NVML_SUCCESS;
    return NVML_INVALID_ARGUMENT;
}

EXPORT nvml_result nvmlDeviceGetMinorNumber(struct device *device, unsigned *minor) {
    TRY(check_device(device, minor));
    return sscanf(device->nodes[0], "/dev/nvidia%u", minor) == 1 ? NVML_SUCCESS : NVML_NOT_SUPPORTED;
}

EXPORT nvml_result nvmlDeviceGetPciInfo_v3(struct device *device, struct pci *pci) {
    TRY(check_device(device, pci));
    if (device->card != NO_DEVICE) return NVML_NOT_SUPPORTED;
    *pci = (struct pci){.bus = (device->position + 1) & 0xff, .device_id = 0x10de};
    snprintf(pci->short_id, sizeof pci->short_id, "0000:%02X:00.0", pci->bus);
    snprintf(pci->id, sizeof pci->id, "00000000:%02X:00.0", pci->bus);
    return NVML_SUCCESS;
}

EXPORT nvml_result nvmlDeviceIsMigDeviceHandle(struct device *device, unsigned *is_slice) {
    TRY(check_device(device, is_slice));
    *is_slice = device->card != NO_DEVICE;
    return NVML_SUCCESS;
}

EXPORT nvml_result nvmlDeviceGetDeviceHandleFromMigDeviceHandle(struct device *slice, struct device **card) {
    TRY(check_device(slice, card));
    if (slice->card == NO_DEVICE) return NVML_INVALID_ARGUMENT;
    *card = &state->devices[slice->card];
    return NVML_SUCCESS;
}

EXPORT nvml_result nvmlDeviceGetGpuInstanceId(struct device *slice, unsigned *id) {
    TRY(check_device(slice, id));
    *id = state->devices[slice->memory_of].position;
    return slice->card == NO_DEVICE ? NVML_NOT_SUPPORTED : NVML_SUCCESS;
}

EXPORT nvml_result nvmlDeviceGetComputeInstanceId(struct device *slice, unsigned *id) {
    TRY(nvmlDeviceGetGpuInstanceId(slice, id));
    *id = slice->position - *id;
    return NVML_SUCCESS;
}

/* The window through which the host maps a device's memory: its total, free and used bytes. */
EXPORT nvml_result nvmlDeviceGetBAR1MemoryInfo(struct device *device, unsigned long long bytes[3]) {
    TRY(check_device(device, bytes));
    bytes[0] = bytes[1] = 256 * MIB, bytes[2] = 0;
    return NVML_SUCCESS;
}

/* A simulated card has no sensors, clocks or display. NVML documents this answer for a card that lacks one. */
#define UNSUPPORTED(name)                            \
    EXPORT nvml_result name(struct device *device) { \
        TRY(check_device(device, device));           \
        return NVML_NOT_SUPPORTED;                   \
    }

UNSUPPORTED(nvmlDeviceGetClockInfo)
UNSUPPORTED(nvmlDeviceGetDecoderUtilization)
UNSUPPORTED(nvmlDeviceGetDisplayActive)
UNSUPPORTED(nvmlDeviceGetDisplayMode)
UNSUPPORTED(nvmlDeviceGetDriverModel)
UNSUPPORTED(nvmlDeviceGetDriverModel_v2)
UNSUPPORTED(nvmlDeviceGetEncoderUtilization)
UNSUPPORTED(nvmlDeviceGetEnforcedPowerLimit)
UNSUPPORTED(nvmlDeviceGetFanSpeed)
UNSUPPORTED(nvmlDeviceGetMaxClockInfo)
UNSUPPORTED(nvmlDeviceGetPcieThroughput)
UNSUPPORTED(nvmlDeviceGetPerformanceState)
UNSUPPORTED(nvmlDeviceGetPowerManagementLimit)
UNSUPPORTED(nvmlDeviceGetPowerUsage)
UNSUPPORTED(nvmlDeviceGetSerial)
UNSUPPORTED(nvmlDeviceGetTemperature)
UNSUPPORTED(nvmlDeviceGetTemperatureV)
UNSUPPORTED(nvmlDeviceGetTotalEccErrors)
