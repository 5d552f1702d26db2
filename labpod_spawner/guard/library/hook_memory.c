/* Memory that belongs to a context: linear, managed and arrays. Also the figures that frameworks size
 * themselves by. */
#include "hook_contexts.h"
#include "ledger.h"
#include "pools.h"
#include "records.h"

#define SMALL_UNIT 512
#define LARGE_PAGE (2 * MIB)

enum { LAYERED = 0x01, CUBEMAP = 0x04, SPARSE = 0x40, DEFERRED_MAPPING = 0x80 };

struct flat_shape {
    size_t width, height;
    int format;
    unsigned channels;
};

struct shape {
    size_t width, height, depth;
    int format;
    unsigned channels, flags;
};

/* The driver gives large allocations whole pages, and packs small ones together. */
static uint64_t footprint(uint64_t size) { return round_up(size, size > MIB ? LARGE_PAGE : SMALL_UNIT); }

static CUresult keep(CUresult result, enum kind kind, const uint64_t *key, uint64_t bytes, bool managed) {
    if (result != CUDA_SUCCESS) ledger_adjust(-bytes);
    else record_add((struct record){kind, *key, bytes, managed, .context = owner_of(current_context())});
    return managed ? result : ledger_note_result(result);
}

/* The charge comes before the call, so the card never holds more than the cap, even for a moment. */
#define ALLOCATE(kind, key, size, managed, call)          \
    CHANGING_MEMORY;                                      \
    uint64_t asked = (size), bytes = footprint(asked);    \
    if (!take_memory(bytes)) return ledger_refuse(asked); \
    return keep(call, kind, key, bytes, managed)

#define FREE_HOOK(name, kind)                           \
    HOOK(name, uint64_t key) {                          \
        CHANGING_MEMORY;                                \
        struct record *record = record_take(kind, key); \
        return record_freed(record, CALL(name, key));   \
    }

HOOK(cuMemAlloc_v2, CUdeviceptr *address, size_t size) {
    ALLOCATE(ADDRESS, address, size, false, CALL(cuMemAlloc_v2, address, size));
}

HOOK(cuMemAllocManaged, CUdeviceptr *address, size_t size, unsigned flags) {
    ALLOCATE(ADDRESS, address, size, true, CALL(cuMemAllocManaged, address, size, flags));
}

HOOK(cuMemAllocPitch_v2, CUdeviceptr *address, size_t *pitch, size_t width, size_t height, unsigned element) {
    ALLOCATE(ADDRESS, address, saturating_product(round_up(width, SMALL_UNIT), height), false,
             CALL(cuMemAllocPitch_v2, address, pitch, width, height, element));
}

/* Exact for the plain formats, and an upper bound for the packed, compressed and video ones. */
static uint64_t element_bytes(int format, unsigned channels) {
    switch (format) {
    case 0x01:
    case 0x08:
    case 0xc0 ... 0xc2:
    case 0xc6 ... 0xc8: return channels;
    case 0x03:
    case 0x0a:
    case 0x20: return 4ull * channels;
    case 0x91 ... 0x9e: return 1;
    default: return 2ull * channels;
    }
}

static uint64_t side(size_t length, unsigned level) { return length >> level ?: 1; }

static uint64_t array_bytes(const struct shape *shape, unsigned levels) {
    /* These get their memory from cuMemCreate. */
    if (!shape || shape->flags & (SPARSE | DEFERRED_MAPPING)) return 0;
    uint64_t total = 0, last = 0;
    for (unsigned level = 0; level < (levels ?: 1) && level < 64; level++) {
        uint64_t layers = side(shape->depth, shape->flags & (LAYERED | CUBEMAP) ? 0 : level);
        uint64_t elements = saturating_product(
            saturating_product(side(shape->width, level), side(shape->height, level)), layers);
        if (elements == last) break;
        if (__builtin_add_overflow(total, last = elements, &total)) return UINT64_MAX;
    }
    return saturating_product(total, element_bytes(shape->format, shape->channels));
}

static uint64_t flat_bytes(const struct flat_shape *flat) {
    return flat ? array_bytes(&(struct shape){flat->width, flat->height, 0, flat->format, flat->channels, 0},
                              1)
                : 0;
}

HOOK(cuArrayCreate_v2, uint64_t *array, const struct flat_shape *flat) {
    ALLOCATE(ARRAY, array, flat_bytes(flat), false, CALL(cuArrayCreate_v2, array, flat));
}

HOOK(cuArray3DCreate_v2, uint64_t *array, const struct shape *shape) {
    ALLOCATE(ARRAY, array, array_bytes(shape, 1), false, CALL(cuArray3DCreate_v2, array, shape));
}

HOOK(cuMipmappedArrayCreate, uint64_t *array, const struct shape *shape, unsigned levels) {
    ALLOCATE(ARRAY, array, array_bytes(shape, levels), false,
             CALL(cuMipmappedArrayCreate, array, shape, levels));
}

FREE_HOOK(cuMemFree_v2, ADDRESS)
FREE_HOOK(cuArrayDestroy, ARRAY)
FREE_HOOK(cuMipmappedArrayDestroy, ARRAY)

static void lower(size_t *figure, uint64_t limit) {
    if (figure && *figure > limit) *figure = limit;
}

HOOK(cuMemGetInfo_v2, size_t *free_bytes, size_t *total_bytes) {
    CUresult result = CALL(cuMemGetInfo_v2, free_bytes, total_bytes);
    if (result != CUDA_SUCCESS) return result;
    if (!own_slot()) return why_no_slot();
    pools_recount();
    lower(free_bytes, ledger_left());
    lower(total_bytes, turn->cap_bytes);
    return result;
}

HOOK(cuDeviceTotalMem_v2, size_t *bytes, int device) {
    CUresult result = CALL(cuDeviceTotalMem_v2, bytes, device);
    if (result == CUDA_SUCCESS && own_slot()) lower(bytes, turn->cap_bytes);
    return result;
}
