/* The stream-ordered allocator. A pool grows in steps, and gives memory back only at a synchronisation or a
 * trim. */
#include <stdlib.h>

#include "cuda_memory.h"

#define POOL_STEP (32 * MIB)

enum { RELEASE_THRESHOLD = 4, RESERVED_CURRENT = 5, USED_CURRENT = 7 };

static struct pool *pools, *defaults[MAX_DEVICES], *currents[MAX_DEVICES];
static struct pool *host_defaults[MANAGED + 1][LOCATION_HOST_NUMA + 1];

static struct pool *new_pool(int device, bool is_default) {
    struct pool *pool = malloc(sizeof *pool);
    *pool = (struct pool){.device = device, .is_default = is_default, .next = pools};
    return pools = pool;
}

static struct pool *default_pool(int device) {
    return defaults[device] = defaults[device] ?: new_pool(device, true);
}

static struct pool *current_pool(int device) { return currents[device] ?: default_pool(device); }

CUresult pool_make_room(struct pool *pool, uint64_t size) {
    if (size > TOO_LARGE) return CUDA_ERROR_OUT_OF_MEMORY;
    uint64_t needed = round_up(pool->used + size, POOL_STEP);
    if (needed <= pool->reserved) return CUDA_SUCCESS;
    if (pool->device != NO_DEVICE) {
        struct tenant *tenant = process_tenant(pool->device);
        if (!tenant || !tenant_take(tenant, needed - pool->reserved)) return CUDA_ERROR_OUT_OF_MEMORY;
    }
    pool->reserved = needed;
    return CUDA_SUCCESS;
}

void pool_add_block(struct pool *pool, CUdeviceptr address, uint64_t size) {
    pool->used += round_up(size, SMALL_UNIT);
    add_block((struct block){address, size, round_up(size, SMALL_UNIT), .pool = pool});
}

void pool_trim(struct pool *pool, uint64_t keep) {
    if (keep >= pool->reserved) return;
    keep = round_up(keep > pool->used ? keep : pool->used, POOL_STEP);
    if (pool->device != NO_DEVICE) tenant_give(process_tenant(pool->device), pool->reserved - keep);
    pool->reserved = keep;
}

static void release(bool only_destroyed) {
    for (struct pool *pool = pools; pool; pool = pool->next)
        if (pool->destroyed ? !pool->used : !only_destroyed)
            pool_trim(pool, pool->destroyed ? 0 : pool->threshold);
}

void release_pooled_memory(void) { release(false); }

void release_destroyed_pools(void) { release(true); }

static CUresult allocate_async(CUdeviceptr *address, size_t size, struct pool *pool, struct stream *stream) {
    ENTER;
    TRY(find_stream(stream, &stream));
    REQUIRE(address && !(pool && pool->destroyed));
    *address = 0;
    if (!size) return CUDA_SUCCESS;
    struct graph *graph;
    TRY(captured_graph(stream, &graph));
    if (graph) return graph_allocate(graph, address, size);
    pool = pool ?: current_pool(stream->context->device);
    TRY(pool_make_room(pool, size));
    pool_add_block(pool, *address = reserve_addresses(size), size);
    return CUDA_SUCCESS;
}

static CUresult free_async(CUdeviceptr address, struct stream *stream) {
    ENTER;
    TRY(find_stream(stream, &stream));
    struct graph *graph;
    TRY(captured_graph(stream, &graph));
    return graph ? graph_free(graph, address) : free_address(address);
}

STREAM_API(cuMemAllocAsync, , 11020, allocate_async, (address, size, NULL, stream), CUdeviceptr *address,
           size_t size, struct stream *stream)
STREAM_API(cuMemAllocFromPoolAsync, , 11020, allocate_async, (address, size, pool, stream),
           CUdeviceptr *address, size_t size, struct pool *pool, struct stream *stream)
STREAM_API(cuMemFreeAsync, , 11020, free_async, (address, stream), CUdeviceptr address, struct stream *stream)

API(cuDeviceGetDefaultMemPool, , 11020, struct pool **pool, int ordinal) {
    ENTER_DEVICE(device, pool);
    *pool = default_pool(device);
    return CUDA_SUCCESS;
}

API(cuDeviceGetMemPool, , 11020, struct pool **pool, int ordinal) {
    ENTER_DEVICE(device, pool);
    *pool = current_pool(device);
    return CUDA_SUCCESS;
}

API(cuDeviceSetMemPool, , 11020, int ordinal, struct pool *pool) {
    ENTER_DEVICE(device, pool);
    REQUIRE(pool->device == device && !pool->destroyed);
    currents[device] = pool;
    return CUDA_SUCCESS;
}

/* Managed memory is the host's, wherever it prefers to be. */
static CUresult find_home(const struct location *location, int type, int *device) {
    REQUIRE(location && (type == PINNED || type == MANAGED));
    REQUIRE(location->type >= (type == MANAGED ? LOCATION_NONE : LOCATION_DEVICE));
    REQUIRE(location->type <= LOCATION_HOST_NUMA);
    if (location->type == LOCATION_DEVICE) TRY(find_device(location->id, device));
    if (location->type != LOCATION_DEVICE || type == MANAGED) *device = NO_DEVICE;
    return CUDA_SUCCESS;
}

static CUresult get_pool(struct pool **pool, const struct location *location, int type, bool current) {
    ENTER;
    int device;
    REQUIRE(pool);
    TRY(find_home(location, type, &device));
    if (device == NO_DEVICE) {
        struct pool **kept = &host_defaults[type][location->type];
        *pool = *kept = *kept ?: new_pool(NO_DEVICE, true);
    } else {
        *pool = current ? current_pool(device) : default_pool(device);
    }
    return CUDA_SUCCESS;
}

API(cuMemGetDefaultMemPool, , 13000, struct pool **pool, const struct location *location, int type) {
    return get_pool(pool, location, type, false);
}

API(cuMemGetMemPool, , 13000, struct pool **pool, const struct location *location, int type) {
    return get_pool(pool, location, type, true);
}

API(cuMemPoolCreate, , 11020, struct pool **pool, const struct properties *properties) {
    ENTER;
    int device;
    REQUIRE(pool && properties);
    TRY(find_home(&properties->location, properties->type, &device));
    *pool = new_pool(device, false);
    return CUDA_SUCCESS;
}

#define ENTER_POOL \
    ENTER;         \
    REQUIRE(pool); \
    check_defined(!pool->destroyed, "a destroyed pool")

/* Its memory goes back once its last allocation is freed. */
API(cuMemPoolDestroy, , 11020, struct pool *pool) {
    ENTER_POOL;
    REQUIRE(!pool->is_default);
    if (pool->device != NO_DEVICE && currents[pool->device] == pool) currents[pool->device] = NULL;
    pool->destroyed = true;
    release_destroyed_pools();
    return CUDA_SUCCESS;
}

API(cuMemPoolTrimTo, , 11020, struct pool *pool, size_t keep) {
    ENTER_POOL;
    pool_trim(pool, keep);
    return CUDA_SUCCESS;
}

API(cuMemPoolSetAttribute, , 11020, struct pool *pool, int attribute, uint64_t *value) {
    ENTER_POOL;
    REQUIRE(value && attribute == RELEASE_THRESHOLD);
    pool->threshold = *value;
    return CUDA_SUCCESS;
}

API(cuMemPoolGetAttribute, , 11020, struct pool *pool, int attribute, uint64_t *value) {
    ENTER_POOL;
    REQUIRE(value &&
            (attribute == RELEASE_THRESHOLD || attribute == RESERVED_CURRENT || attribute == USED_CURRENT));
    *value = attribute == RELEASE_THRESHOLD ? pool->threshold
             : attribute == USED_CURRENT    ? pool->used
                                            : pool->reserved;
    return CUDA_SUCCESS;
}
