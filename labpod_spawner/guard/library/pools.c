/* A pool is charged what the driver says that it has reserved, not what was asked of it. */
#include "pools.h"

#include <pthread.h>
#include <stdlib.h>

#include "ledger.h"
#include "records.h"

#define POOL_STEP (32 * MIB)

enum { POOL_RESERVED = 5, POOL_USED = 7, GRAPH_RESERVED = 2 };

/* With no handle, it is the memory of the device's graphs. */
struct pool {
    CUmemoryPool handle;
    int device;
    uint64_t charged, allocations;
    bool on_host, managed, destroyed, over_cap;
    struct pool *next;
};

IMPORT(cuDeviceGetMemPool, CUmemoryPool *, int);
IMPORT(cuMemPoolGetAttribute, CUmemoryPool, int, uint64_t *);
IMPORT(cuDeviceGetGraphMemAttribute, int, int, uint64_t *);
IMPORT(cuMemPoolTrimTo, CUmemoryPool, size_t);
IMPORT(cuDeviceGraphMemTrim, int);
IMPORT(cuMemAllocAsync, CUdeviceptr *, size_t, CUstream);
IMPORT(cuMemAllocFromPoolAsync, CUdeviceptr *, size_t, CUmemoryPool, CUstream);
IMPORT(cuMemFreeAsync, CUdeviceptr, CUstream);
IMPORT(cuStreamSynchronize, CUstream);
IMPORT(cuGraphUpload, void *, CUstream);

_Atomic bool graphs_allocate;

/* Held across the driver's calls that queue work, and never across one that waits for the card. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct pool *_Atomic pools;

static void forget_in_child(void) {
    pthread_mutex_init(&lock, NULL);
    pools = NULL;
}

static int lock_pools(void) {
    static bool watching_forks;
    pthread_mutex_lock(&lock);
    if (!watching_forks) watching_forks = pthread_atfork(NULL, NULL, forget_in_child) == 0;
    return 0;
}

static void unlock_pools(int *unused) {
    (void)unused;
    pthread_mutex_unlock(&lock);
}

#define WITH_POOLS __attribute__((cleanup(unlock_pools), unused)) int pools_ = lock_pools()

static struct pool *find_pool(CUmemoryPool handle, int device) {
    struct pool *pool = pools;
    while (pool && (pool->destroyed || pool->handle != handle || (!handle && pool->device != device)))
        pool = pool->next;
    if (pool || !(pool = malloc(sizeof *pool))) return pool;
    *pool = (struct pool){.handle = handle, .device = device, .next = pools};
    return pools = pool;
}

static uint64_t reserved_by(const struct pool *pool) {
    uint64_t reserved = pool->charged;
    if (pool->destroyed || pool->on_host) return pool->allocations ? reserved : 0;
    if (pool->handle) CALL(cuMemPoolGetAttribute, pool->handle, POOL_RESERVED, &reserved);
    else CALL(cuDeviceGetGraphMemAttribute, pool->device, GRAPH_RESERVED, &reserved);
    return reserved;
}

/* NVML does not show managed memory, so the host must know which part that is. */
static void set_charged(struct pool *pool, uint64_t bytes) {
    if (pool->managed) own_slot()->managed_bytes += bytes - pool->charged;
    pool->charged = bytes;
}

static void recount(struct pool *pool) {
    uint64_t reserved = reserved_by(pool);
    ledger_adjust(reserved - pool->charged);
    set_charged(pool, reserved);
}

static void drop_if_finished(struct pool *pool) {
    if (!pool->destroyed || pool->allocations) return;
    recount(pool);
    if (pools == pool) pools = pool->next;
    for (struct pool *before = pools; before; before = before->next)
        if (before->next == pool) before->next = pool->next;
    free(pool);
}

static void trim_all_but(const struct pool *spared) {
    for (struct pool *pool = pools; pool; pool = pool->next) {
        if (pool == spared || pool->destroyed || pool->on_host) continue;
        if (pool->handle) CALL(cuMemPoolTrimTo, pool->handle, 0);
        else CALL(cuDeviceGraphMemTrim, pool->device);
        recount(pool);
    }
}

static bool take_for(struct pool *pool, uint64_t bytes) {
    if (!ledger_take(bytes)) {
        trim_all_but(pool);
        if (!ledger_take(bytes)) return false;
    }
    set_charged(pool, pool->charged + bytes);
    return true;
}

/* False if the pool has grown past the cap. It is charged what it holds either way. */
static bool growth_fits(struct pool *pool) {
    uint64_t reserved = reserved_by(pool);
    bool fits = reserved <= pool->charged || take_for(pool, reserved - pool->charged);
    recount(pool);
    return fits;
}

static void trim_all(void) {
    RELAX_CAPTURE;
    WITH_POOLS;
    trim_all_but(NULL);
}

bool take_memory(uint64_t bytes) {
    if (ledger_take(bytes)) return true;
    if (!pools) return false;
    trim_all();
    return ledger_take(bytes);
}

/* A synchronise must not wait for another thread's call, which recounts anyway. */
void pools_recount(void) {
    if (!pools || pthread_mutex_trylock(&lock) != 0) return;
    RELAX_CAPTURE;
    for (struct pool *pool = pools; pool; pool = pool->next) recount(pool);
    pthread_mutex_unlock(&lock);
}

void pool_forget_allocation(struct pool *pool) {
    WITH_POOLS;
    pool->allocations--;
    drop_if_finished(pool);
}

CUresult check_graph_allocation(uint64_t bytes) {
    if (!own_slot()) return why_no_slot();
    graphs_allocate = true;
    return bytes > turn->cap_bytes ? ledger_refuse(bytes) : CUDA_SUCCESS;
}

/* A pool lets go only of what the card has finished with. */
static void drain_and_trim(CUstream stream) {
    CALL(cuStreamSynchronize, stream);
    trim_all();
}

/* Sets `excess` to what the graph took, if that is over the cap. */
static CUresult upload(void *graph, CUstream stream, uint64_t *excess) {
    WITH_POOLS;
    struct pool *pool = find_pool(NULL, current_device());
    if (!pool) return CUDA_OUT_OF_MEMORY;
    uint64_t before = pool->charged;
    CUresult result = CALL(cuGraphUpload, graph, stream);
    /* If the driver kept what was refused before, asking again must not get it. */
    pool->over_cap = !growth_fits(pool) || (pool->over_cap && !ledger_left());
    if (pool->over_cap) *excess = pool->charged > before ? pool->charged - before : pool->charged;
    return result;
}

CUresult upload_graph(void *graph, CUstream stream) {
    if (!own_slot()) return why_no_slot();
    if (is_capturing(stream)) return CALL(cuGraphUpload, graph, stream);
    RELAX_CAPTURE;
    uint64_t excess = 0;
    CUresult result = upload(graph, stream, &excess);
    if (!excess) return result;
    drain_and_trim(stream);
    return ledger_refuse(excess);
}

static CUresult call_allocate(CUdeviceptr *address, size_t size, CUmemoryPool named, CUstream stream) {
    return named ? CALL(cuMemAllocFromPoolAsync, address, size, named, stream)
                 : CALL(cuMemAllocAsync, address, size, stream);
}

static CUresult allocate_from_pool(CUdeviceptr *address, size_t size, CUmemoryPool named, CUstream stream,
                                   bool *over_cap) {
    CUmemoryPool handle = named;
    uint64_t used = 0;
    if (!handle) CALL(cuDeviceGetMemPool, &handle, current_device());
    WITH_POOLS;
    if (!handle || CALL(cuMemPoolGetAttribute, handle, POOL_USED, &used) != CUDA_SUCCESS)
        return call_allocate(address, size, named, stream);
    struct pool *pool = find_pool(handle, 0);
    if (!pool) return CUDA_OUT_OF_MEMORY;
    recount(pool);
    uint64_t idle = pool->charged > used ? pool->charged - used : 0;
    *over_cap = size > idle && !take_for(pool, round_up(size - idle, POOL_STEP));
    if (*over_cap) return CUDA_OUT_OF_MEMORY;
    CUresult result = ledger_note_result(call_allocate(address, size, named, stream));
    *over_cap = !growth_fits(pool) && result == CUDA_SUCCESS;
    if (*over_cap) {
        CALL(cuMemFreeAsync, *address, stream);
    } else if (result == CUDA_SUCCESS && size) {
        pool->allocations++;
        record_add((struct record){ADDRESS, *address, .pool = pool});
    }
    return result;
}

static bool is_host_pool(CUmemoryPool handle) {
    WITH_POOLS;
    for (const struct pool *pool = pools; pool; pool = pool->next)
        if (pool->handle == handle && !pool->destroyed) return pool->on_host;
    return false;
}

/* Not CHANGING_MEMORY: most of these calls change nothing, and a process that made them all the time could
   never be measured. */
CUresult allocate_async(CUdeviceptr *address, size_t size, CUmemoryPool named, CUstream stream) {
    if (named && is_host_pool(named)) return call_allocate(address, size, named, stream);
    if (is_capturing(stream))
        return check_graph_allocation(size) ?: call_allocate(address, size, named, stream);
    if (!own_slot()) return why_no_slot();
    RELAX_CAPTURE;
    /* Memory whose free is still queued, or that lies idle in small pieces, may make room for a second try.
     */
    for (int tries = 0; tries < 2; tries++) {
        bool over_cap = false;
        CUresult result = allocate_from_pool(address, size, named, stream, &over_cap);
        if (!over_cap) return result;
        drain_and_trim(stream);
    }
    return ledger_refuse(size);
}

/* CUDA 13.0 cannot be asked where a pool is, so we note it as the program gets the handle. */
static void note_pool(CUmemoryPool handle, const struct properties *properties) {
    WITH_POOLS;
    struct pool *pool = find_pool(handle, 0);
    if (!pool) return;
    pool->on_host = is_on_host(properties);
    pool->managed = properties->type == ALLOCATION_MANAGED;
}

HOOK(cuMemPoolCreate, CUmemoryPool *handle, const struct properties *properties) {
    CHANGING_MEMORY;
    CUresult result = CALL(cuMemPoolCreate, handle, properties);
    if (result == CUDA_SUCCESS) note_pool(*handle, properties);
    return result;
}

#define GET_POOL_HOOK(name)                                                                          \
    HOOK(name, CUmemoryPool *handle, const int *location_type, int type) {                           \
        CUresult result = CALL(name, handle, location_type, type);                                   \
        if (result == CUDA_SUCCESS && own_slot())                                                    \
            note_pool(*handle, &(struct properties){.type = type, .location_type = *location_type}); \
        return result;                                                                               \
    }

GET_POOL_HOOK(cuMemGetDefaultMemPool)
GET_POOL_HOOK(cuMemGetMemPool)

HOOK(cuMemPoolDestroy, CUmemoryPool handle) {
    CHANGING_MEMORY;
    WITH_POOLS;
    CUresult result = CALL(cuMemPoolDestroy, handle);
    struct pool *pool = result == CUDA_SUCCESS ? find_pool(handle, 0) : NULL;
    if (pool) {
        pool->destroyed = true;
        drop_if_finished(pool);
    }
    return result;
}
