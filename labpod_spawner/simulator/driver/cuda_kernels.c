/* Any module loads. Its kernel `spin` takes as many nanoseconds as its first argument says, and the rest
 * none. */
#include <string.h>

#include "cuda_api.h"

struct launch_config {
    unsigned grid[3], block[3], shared_bytes;
    struct stream *stream;
};

static char module, spin, other_kernel;

API(cuModuleLoadData, , 2000, void **loaded, const void *image) {
    ENTER_CONTEXT(context);
    REQUIRE(loaded && image);
    *loaded = &module;
    return CUDA_SUCCESS;
}

API(cuModuleLoadDataEx, , 2010, void **loaded, const void *image, unsigned count, int *options,
    void **values) {
    (void)count, (void)options, (void)values;
    return cuModuleLoadData(loaded, image);
}

API(cuModuleLoad, , 2000, void **loaded, const char *path) { return cuModuleLoadData(loaded, path); }
API(cuModuleLoadFatBinary, , 2000, void **loaded, const void *image) {
    return cuModuleLoadData(loaded, image);
}

API(cuModuleUnload, , 2000, void *loaded) {
    ENTER;
    return loaded == &module ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

API(cuModuleGetFunction, , 2000, void **kernel, void *loaded, const char *name) {
    ENTER;
    REQUIRE(kernel && name && loaded == &module);
    *kernel = strcmp(name, "spin") == 0 ? &spin : &other_kernel;
    return CUDA_SUCCESS;
}

static CUresult launch(void *kernel, bool has_threads, struct stream *stream, void **arguments) {
    ENTER;
    TRY(find_stream(stream, &stream));
    if (kernel != &spin && kernel != &other_kernel) return CUDA_ERROR_INVALID_HANDLE;
    REQUIRE(has_threads && (kernel != &spin || (arguments && arguments[0])));
    return run_or_capture(stream, kernel == &spin ? *(uint64_t *)arguments[0] : 0);
}

#define SHAPE                                                                                                \
    unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y, unsigned block_z, \
        __attribute__((unused)) unsigned shared_bytes
#define LAUNCH (kernel, grid_x && grid_y && grid_z && block_x && block_y && block_z, stream, arguments)

STREAM_API(cuLaunchKernel, , 4000, launch, LAUNCH, void *kernel, SHAPE, struct stream *stream,
           void **arguments, __attribute__((unused)) void **extra)
STREAM_API(cuLaunchCooperativeKernel, , 9000, launch, LAUNCH, void *kernel, SHAPE, struct stream *stream,
           void **arguments)

static CUresult launch_configured(const struct launch_config *config, void *kernel, void **arguments,
                                  struct stream *default_stream) {
    REQUIRE(config);
    return launch(kernel, config->grid[0] && config->block[0], config->stream ?: default_stream, arguments);
}

API(cuLaunchKernelEx, , 11060, const struct launch_config *config, void *kernel, void **arguments,
    void **extra) {
    (void)extra;
    return launch_configured(config, kernel, arguments, STREAM_LEGACY);
}

API(cuLaunchKernelEx, _ptsz, 11060, const struct launch_config *config, void *kernel, void **arguments,
    void **extra) {
    (void)extra;
    return launch_configured(config, kernel, arguments, STREAM_PER_THREAD);
}
