/* Arrays and mipmaps of the plain formats. A handle is the address of its memory. */
#include "cuda_memory.h"

enum { LAYERED = 0x01, CUBEMAP = 0x04, SPARSE = 0x40, DEFERRED_MAPPING = 0x80 };

#define MAX_SIDE (1 << 17)

struct shape_2d {
    size_t width, height;
    int format;
    unsigned channels;
};

struct shape {
    size_t width, height, depth;
    int format;
    unsigned channels, flags;
};

static uint64_t channel_bytes(int format) {
    switch (format) {
    case 0x01:
    case 0x08: return 1;
    case 0x02:
    case 0x09:
    case 0x10: return 2;
    case 0x03:
    case 0x0a:
    case 0x20: return 4;
    default: return 0;
    }
}

static uint64_t side(size_t length, unsigned level) {
    return level < 32 && length >> level ? length >> level : 1;
}

static CUresult create(CUdeviceptr *handle, const struct shape *shape, unsigned levels) {
    ENTER_CONTEXT(context);
    REQUIRE(shape && shape->width && shape->width <= MAX_SIDE && shape->height <= MAX_SIDE &&
            shape->depth <= MAX_SIDE);
    REQUIRE(shape->channels == 1 || shape->channels == 2 || shape->channels == 4);
    if (!channel_bytes(shape->format)) return CUDA_ERROR_NOT_SUPPORTED;
    uint64_t elements = 0, last = 0;
    for (unsigned level = 0; level < (levels ?: 1); level++) {
        uint64_t depth = side(shape->depth, shape->flags & (LAYERED | CUBEMAP) ? 0 : level);
        uint64_t here = side(shape->width, level) * side(shape->height, level) * depth;
        if (here == last) break; /* The count of levels is cut to those that exist. */
        elements += last = here;
    }
    bool unbacked = shape->flags & (SPARSE | DEFERRED_MAPPING);
    return allocate(context, handle,
                    unbacked ? 1 : elements * shape->channels * channel_bytes(shape->format));
}

static CUresult destroy(CUdeviceptr handle) {
    ENTER;
    return handle && free_address(handle) == CUDA_SUCCESS ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

API(cuArrayCreate, _v2, 3020, CUdeviceptr *handle, const struct shape_2d *flat) {
    REQUIRE(flat);
    return create(handle, &(struct shape){flat->width, flat->height, 0, flat->format, flat->channels, 0}, 1);
}

API(cuArray3DCreate, _v2, 3020, CUdeviceptr *handle, const struct shape *shape) {
    return create(handle, shape, 1);
}

API(cuMipmappedArrayCreate, , 5000, CUdeviceptr *handle, const struct shape *shape, unsigned levels) {
    return create(handle, shape, levels);
}

API(cuArrayDestroy, , 2000, CUdeviceptr handle) { return destroy(handle); }
API(cuMipmappedArrayDestroy, , 5000, CUdeviceptr handle) { return destroy(handle); }
