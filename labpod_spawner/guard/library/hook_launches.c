/* The calls that start work. For a card's sole tenant, each is two tests and a jump to the driver. */
#include "ledger.h"
#include "pace.h"
#include "pools.h"
#include "stacks.h"

struct launch_config {
    unsigned grid[3], block[3], shared_bytes;
    CUstream stream;
};

#define LAUNCH(into, name, ...)                                   \
    if (IS_ALONE) return CALL(name, __VA_ARGS__);                 \
    bool paced = pace_before_launch(into);                        \
    CUresult result = CALL(name, __VA_ARGS__);                    \
    if (paced && result == CUDA_SUCCESS) pace_after_launch(into); \
    return result

#define LAUNCH_KERNEL(...)                                  \
    if (!has_stacks_for(kernel)) return CUDA_OUT_OF_MEMORY; \
    LAUNCH(__VA_ARGS__)

#define AS_GIVEN(stream) (stream)
#define SHAPE \
    unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned x, unsigned y, unsigned z, unsigned shared
#define SAME_SHAPE grid_x, grid_y, grid_z, x, y, z, shared

#define KERNEL_HOOK(name, meaning)                                                            \
    LAUNCH_HOOK(name, void *kernel, SHAPE, CUstream stream, void **arguments, void **extra) { \
        LAUNCH_KERNEL(meaning(stream), name, kernel, SAME_SHAPE, stream, arguments, extra);   \
    }

#define COOPERATIVE_HOOK(name, meaning)                                              \
    LAUNCH_HOOK(name, void *kernel, SHAPE, CUstream stream, void **arguments) {      \
        LAUNCH_KERNEL(meaning(stream), name, kernel, SAME_SHAPE, stream, arguments); \
    }

#define CONFIGURED_HOOK(name, meaning)                                                                    \
    LAUNCH_HOOK(name, const struct launch_config *config, void *kernel, void **arguments, void **extra) { \
        LAUNCH_KERNEL(meaning(config ? config->stream : NULL), name, config, kernel, arguments, extra);   \
    }

/* Any other failure of the upload is for the launch itself to report. */
#define GRAPH_HOOK(name, meaning)                                       \
    LAUNCH_HOOK(name, void *graph, CUstream stream) {                   \
        if (graphs_allocate && !is_capturing(meaning(stream)) &&        \
            upload_graph(graph, meaning(stream)) == CUDA_OUT_OF_MEMORY) \
            return CUDA_OUT_OF_MEMORY;                                  \
        LAUNCH(meaning(stream), name, graph, stream);                   \
    }

KERNEL_HOOK(cuLaunchKernel, AS_GIVEN)
KERNEL_HOOK(cuLaunchKernel_ptsz, PER_THREAD)
COOPERATIVE_HOOK(cuLaunchCooperativeKernel, AS_GIVEN)
COOPERATIVE_HOOK(cuLaunchCooperativeKernel_ptsz, PER_THREAD)
CONFIGURED_HOOK(cuLaunchKernelEx, AS_GIVEN)
CONFIGURED_HOOK(cuLaunchKernelEx_ptsz, PER_THREAD)
GRAPH_HOOK(cuGraphLaunch, AS_GIVEN)
GRAPH_HOOK(cuGraphLaunch_ptsz, PER_THREAD)
