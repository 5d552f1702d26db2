/* NVML: who is using a device. */
#include <string.h>

#include "nvml_api.h"

#define NO_INSTANCE 0xFFFFFFFFu
#define NO_FIGURE 0xFFFFFFFFFFFFFFFFull

struct process {
    unsigned pid;
    unsigned long long used_bytes;
    unsigned gpu_instance, compute_instance;
};

static nvml_result list_processes(struct device *device, bool graphics, unsigned *count,
                                  struct process *listed) {
    TRY(check_device(device, count));
    TRY(check_privilege(device));
    struct process found[MAX_TENANTS];
    unsigned total = 0;
    for (int index = 0; index < state->tenant_count; index++) {
        struct tenant *tenant = &state->tenants[index];
        const struct device *on = &state->devices[tenant->device];
        if (tenant->graphics != graphics || (on != device && on->card != index_of(device))) continue;
        int pid = tenant_pid(tenant);
        if (pid <= 0) continue;
        unsigned place = 0;
        while (place < total && found[place].pid != (unsigned)pid) place++;
        if (place == total) {
            bool slice = on->card != NO_DEVICE;
            unsigned first = state->devices[on->memory_of].position;
            found[total++] = (struct process){pid, 0, slice ? first : NO_INSTANCE,
                                              slice ? on->position - first : NO_INSTANCE};
        }
        found[place].used_bytes = on->total_bytes ? found[place].used_bytes + tenant->used_bytes : NO_FIGURE;
    }
    unsigned room = *count;
    *count = total;
    if (total > room || (total && !listed)) return NVML_INSUFFICIENT_SIZE;
    if (total) memcpy(listed, found, total * sizeof *found);
    return NVML_SUCCESS;
}

EXPORT nvml_result nvmlDeviceGetComputeRunningProcesses_v3(struct device *device, unsigned *count,
                                                           struct process *listed) {
    return list_processes(device, false, count, listed);
}

EXPORT nvml_result nvmlDeviceGetGraphicsRunningProcesses_v3(struct device *device, unsigned *count,
                                                            struct process *listed) {
    return list_processes(device, true, count, listed);
}
