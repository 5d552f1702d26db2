/* Graphs. One runs as a single launch. The memory of its nodes is taken at upload or launch, and kept until a
 * trim. */
#include <stdlib.h>

#include "cuda_memory.h"

#define MAX_ALLOCATIONS 64
#define NODE_MEMORY_ALLOCATION 10

enum { USED_CURRENT = 0, RESERVED_CURRENT = 2 };

struct graph {
    uint64_t work_ns, live_bytes, peak_bytes;
    int allocation_count;
    struct {
        CUdeviceptr address;
        uint64_t size;
        bool freed;
    } allocations[MAX_ALLOCATIONS];
};

struct allocation_node {
    char pool_properties[88];
    const void *access;
    size_t access_count, size;
    CUdeviceptr address;
};

struct node {
    int type, reserved[3];
    struct allocation_node allocation;
};

static struct pool *graph_memory(int device) {
    static struct pool pools[MAX_DEVICES];
    pools[device].device = device;
    return &pools[device];
}

struct graph *new_graph(void) { return calloc(1, sizeof(struct graph)); }

CUresult run_or_capture(struct stream *stream, uint64_t work_ns) {
    struct graph *graph;
    TRY(captured_graph(stream, &graph));
    if (!graph) return submit(stream, work_ns);
    graph->work_ns += work_ns;
    return CUDA_SUCCESS;
}

CUresult graph_allocate(struct graph *graph, CUdeviceptr *address, uint64_t size) {
    REQUIRE(graph && size);
    if (size > TOO_LARGE || graph->allocation_count == MAX_ALLOCATIONS) return CUDA_ERROR_OUT_OF_MEMORY;
    __auto_type added = &graph->allocations[graph->allocation_count++];
    added->address = *address = reserve_addresses(size);
    graph->live_bytes += added->size = round_up(size, SMALL_UNIT);
    if (graph->live_bytes > graph->peak_bytes) graph->peak_bytes = graph->live_bytes;
    return CUDA_SUCCESS;
}

CUresult graph_free(struct graph *graph, CUdeviceptr address) {
    for (int index = 0; graph && index < graph->allocation_count; index++) {
        if (graph->allocations[index].address != address || graph->allocations[index].freed) continue;
        graph->allocations[index].freed = true;
        graph->live_bytes -= graph->allocations[index].size;
        return CUDA_SUCCESS;
    }
    return CUDA_ERROR_INVALID_VALUE;
}

API(cuGraphCreate, , 10000, struct graph **graph, unsigned flags) {
    ENTER;
    REQUIRE(graph && !flags);
    *graph = new_graph();
    return CUDA_SUCCESS;
}

/* Nodes run in the order in which they were added, which honours any dependencies. */
#define NODE_PLACE void **added, struct graph *graph, __attribute__((unused)) const void *dependencies
#define NODE_COUNT __attribute__((unused)) size_t count

API(cuGraphAddMemAllocNode, , 11040, NODE_PLACE, NODE_COUNT, struct allocation_node *node) {
    ENTER;
    REQUIRE(added && node);
    *added = graph;
    return graph_allocate(graph, &node->address, node->size);
}

API(cuGraphAddMemFreeNode, , 11040, NODE_PLACE, NODE_COUNT, CUdeviceptr address) {
    ENTER;
    REQUIRE(added);
    *added = graph;
    return graph_free(graph, address);
}

API(cuGraphAddNode, , 12020, NODE_PLACE, NODE_COUNT, struct node *node) {
    REQUIRE(node);
    if (node->type != NODE_MEMORY_ALLOCATION) return CUDA_ERROR_NOT_SUPPORTED;
    return cuGraphAddMemAllocNode(added, graph, NULL, 0, &node->allocation);
}

API(cuGraphAddNode, _v2, 12030, NODE_PLACE, const void *edges, NODE_COUNT, struct node *node) {
    (void)edges;
    return cuGraphAddNode(added, graph, NULL, 0, node);
}

API(cuGraphAddNode, _v3, 13050, NODE_PLACE, const void *edges, NODE_COUNT, struct node *node) {
    return cuGraphAddNode_v2(added, graph, NULL, edges, 0, node);
}

API(cuGraphInstantiateWithFlags, , 11040, struct graph **executable, struct graph *graph,
    unsigned long long flags) {
    ENTER_CONTEXT(context);
    REQUIRE(executable && graph);
    if (flags) return CUDA_ERROR_NOT_SUPPORTED;
    *(*executable = new_graph()) = *graph;
    return CUDA_SUCCESS;
}

API(cuGraphDestroy, , 10000, struct graph *graph) {
    ENTER;
    REQUIRE(graph);
    free(graph);
    return CUDA_SUCCESS;
}

API(cuGraphExecDestroy, , 10000, struct graph *executable) { return cuGraphDestroy(executable); }

static CUresult send(struct graph *graph, struct stream *stream, bool launch) {
    ENTER;
    REQUIRE(graph);
    TRY(find_stream(stream, &stream));
    if (stream->capture) return spoil(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    /* What one launch left allocated must be freed before the next. */
    for (int index = 0; launch && index < graph->allocation_count; index++)
        REQUIRE(!block_at(graph->allocations[index].address));
    struct pool *memory = graph_memory(stream->context->device);
    TRY(pool_make_room(memory, graph->peak_bytes));
    if (!launch) return CUDA_SUCCESS;
    for (int index = 0; index < graph->allocation_count; index++)
        if (!graph->allocations[index].freed)
            pool_add_block(memory, graph->allocations[index].address, graph->allocations[index].size);
    return submit(stream, graph->work_ns);
}

STREAM_API(cuGraphUpload, , 11010, send, (graph, stream, false), struct graph *graph, struct stream *stream)
STREAM_API(cuGraphLaunch, , 10000, send, (graph, stream, true), struct graph *graph, struct stream *stream)

API(cuDeviceGraphMemTrim, , 11040, int ordinal) {
    ENTER_DEVICE(device, true);
    pool_trim(graph_memory(device), 0);
    return CUDA_SUCCESS;
}

API(cuDeviceGetGraphMemAttribute, , 11040, int ordinal, int attribute, uint64_t *value) {
    ENTER_DEVICE(device, value && (attribute == USED_CURRENT || attribute == RESERVED_CURRENT));
    *value = attribute == USED_CURRENT ? graph_memory(device)->used : graph_memory(device)->reserved;
    return CUDA_SUCCESS;
}
