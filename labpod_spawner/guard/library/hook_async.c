/* The calls that put memory into pools and graphs, and those after which a pool may have let go of some. */
#include "ledger.h"
#include "pace.h"
#include "pools.h"
#include "records.h"

#define NODE_MEMORY_ALLOCATION 10

struct allocation_node {
    struct properties properties;
    char rest_of_properties[76];
    const void *access;
    size_t access_count, size;
};

struct node {
    int type, reserved[3];
    struct allocation_node allocation;
};

HOOK(cuMemAllocAsync, CUdeviceptr *address, size_t size, CUstream stream) {
    return allocate_async(address, size, NULL, stream);
}

HOOK(cuMemAllocAsync_ptsz, CUdeviceptr *address, size_t size, CUstream stream) {
    return allocate_async(address, size, NULL, PER_THREAD(stream));
}

HOOK(cuMemAllocFromPoolAsync, CUdeviceptr *address, size_t size, CUmemoryPool pool, CUstream stream) {
    return allocate_async(address, size, pool, stream);
}

HOOK(cuMemAllocFromPoolAsync_ptsz, CUdeviceptr *address, size_t size, CUmemoryPool pool, CUstream stream) {
    return allocate_async(address, size, pool, PER_THREAD(stream));
}

#define FREE_HOOK(name)                                           \
    HOOK(name, CUdeviceptr address, CUstream stream) {            \
        struct record *record = record_take(ADDRESS, address);    \
        return record_freed(record, CALL(name, address, stream)); \
    }

FREE_HOOK(cuMemFreeAsync)
FREE_HOOK(cuMemFreeAsync_ptsz)

static CUresult recounted(CUresult result) {
    pools_recount();
    return result;
}

HOOK(cuMemPoolTrimTo, CUmemoryPool pool, size_t keep) { return recounted(CALL(cuMemPoolTrimTo, pool, keep)); }
HOOK(cuDeviceGraphMemTrim, int device) { return recounted(CALL(cuDeviceGraphMemTrim, device)); }

#define SYNCHRONIZE(...)                 \
    pace_before_wait();                  \
    CUresult result = CALL(__VA_ARGS__); \
    pace_after_wait();                   \
    return recounted(result)

HOOK(cuCtxSynchronize, void) { SYNCHRONIZE(cuCtxSynchronize); }
HOOK(cuCtxSynchronize_v2, CUcontext context) { SYNCHRONIZE(cuCtxSynchronize_v2, context); }
HOOK(cuEventSynchronize, CUevent event) { SYNCHRONIZE(cuEventSynchronize, event); }
HOOK(cuStreamSynchronize, CUstream stream) { SYNCHRONIZE(cuStreamSynchronize, stream); }
HOOK(cuStreamSynchronize_ptsz, CUstream stream) { SYNCHRONIZE(cuStreamSynchronize_ptsz, stream); }

HOOK(cuGraphUpload, void *graph, CUstream stream) { return upload_graph(graph, stream); }
HOOK(cuGraphUpload_ptsz, void *graph, CUstream stream) { return upload_graph(graph, PER_THREAD(stream)); }

static CUresult check_allocation(const struct allocation_node *node) {
    return node && !is_on_host(&node->properties) ? check_graph_allocation(node->size) : CUDA_SUCCESS;
}

static CUresult check_node(const struct node *node) {
    return node && node->type == NODE_MEMORY_ALLOCATION ? check_allocation(&node->allocation) : CUDA_SUCCESS;
}

HOOK(cuGraphAddMemAllocNode, void *added, void *graph, const void *after, size_t count,
     struct allocation_node *node) {
    return check_allocation(node) ?: CALL(cuGraphAddMemAllocNode, added, graph, after, count, node);
}

HOOK(cuGraphAddNode, void *added, void *graph, const void *after, size_t count, struct node *node) {
    return check_node(node) ?: CALL(cuGraphAddNode, added, graph, after, count, node);
}

#define NODE_HOOK(name)                                                                      \
    HOOK(name, void *added, void *graph, const void *after, const void *edges, size_t count, \
         struct node *node) {                                                                \
        return check_node(node) ?: CALL(name, added, graph, after, edges, count, node);      \
    }

NODE_HOOK(cuGraphAddNode_v2)
NODE_HOOK(cuGraphAddNode_v3)
