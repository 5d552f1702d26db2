/* Any module loads. Its kernel `spin` takes as many nanoseconds as its first argument says, and the rest
   none. If it is PTX, its first `.global` array of bytes takes memory, and its first `.local` one stack. */
#include <stdlib.h>
#include <string.h>

#include "cuda_api.h"

#define ATTRIBUTE_LOCAL_SIZE_BYTES 3

struct launch_config {
    unsigned grid[3], block[3], shared_bytes;
    struct stream *stream;
};

/* Never freed, so that a stale handle gives an error. */
struct module {
    struct context *context;
    uint64_t life, global_bytes, local_bytes;
    struct kernel {
        struct module *module;
    } spin, other;
};

static bool is_loaded(const struct module *module) {
    return module && module->context && module->life == module->context->life;
}

static uint64_t array_bytes(const char *ptx, const char *space) {
    const char *declared = strstr(ptx, space);
    const char *length = declared ? strpbrk(declared, "[;") : NULL;
    return length && *length == '[' ? strtoull(length + 1, NULL, 10) : 0;
}

API(cuModuleLoadData, , 2000, void **loaded, const void *image) {
    ENTER_CONTEXT(context);
    REQUIRE(loaded && image);
    uint64_t global_bytes = array_bytes(image, ".global ");
    if (!tenant_take(context->tenant, global_bytes)) return CUDA_ERROR_OUT_OF_MEMORY;
    struct module *module = *loaded = malloc(sizeof *module);
    *module = (struct module){context,  context->life, global_bytes, array_bytes(image, ".local "),
                              {module}, {module}};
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

API(cuModuleUnload, , 2000, struct module *module) {
    ENTER;
    if (!is_loaded(module)) return CUDA_ERROR_INVALID_HANDLE;
    tenant_give(module->context->tenant, module->global_bytes);
    module->context = NULL;
    return CUDA_SUCCESS;
}

API(cuModuleGetFunction, , 2000, struct kernel **kernel, struct module *module, const char *name) {
    ENTER;
    REQUIRE(kernel && name && is_loaded(module));
    *kernel = strcmp(name, "spin") == 0 ? &module->spin : &module->other;
    return CUDA_SUCCESS;
}

API(cuFuncGetAttribute, , 2000, int *value, int attribute, struct kernel *kernel) {
    ENTER;
    REQUIRE(value);
    if (!kernel || !is_loaded(kernel->module)) return CUDA_ERROR_INVALID_HANDLE;
    if (attribute != ATTRIBUTE_LOCAL_SIZE_BYTES) return CUDA_ERROR_NOT_SUPPORTED;
    *value = kernel->module->local_bytes;
    return CUDA_SUCCESS;
}

static CUresult launch(struct kernel *kernel, bool has_threads, struct stream *stream, void **arguments) {
    ENTER;
    TRY(find_stream(stream, &stream));
    if (!kernel || !is_loaded(kernel->module)) return CUDA_ERROR_INVALID_HANDLE;
    bool spins = kernel == &kernel->module->spin;
    REQUIRE(has_threads && (!spins || (arguments && arguments[0])));
    if (kernel->module->local_bytes > stream->context->stack_bytes)
        TRY(resize_stacks(stream->context, kernel->module->local_bytes));
    return run_or_capture(stream, spins ? *(uint64_t *)arguments[0] : 0);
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
