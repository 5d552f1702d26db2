/* What the kinds of device memory share. */
#pragma once

#include "cuda_api.h"

#define LARGE_PAGE (2 * MIB)
#define SMALL_UNIT 512
#define TOO_LARGE ((uint64_t)1 << 50)

enum { LOCATION_NONE, LOCATION_DEVICE, LOCATION_HOST, LOCATION_HOST_NUMA };
enum { PINNED = 1, MANAGED };

struct location {
    int type, id;
};

/* Keeps what is freed into it. `reserved` is what it has taken from the device, or with NO_DEVICE from the
 * host. */
struct pool {
    int device;
    uint64_t reserved, used, threshold;
    bool is_default, destroyed;
    struct pool *next;
};

/* Both CUmemPoolProps and CUmemAllocationProp begin like this. */
struct properties {
    int type, handle_types;
    struct location location;
};

/* A range of addresses. Its memory is its context's, its pool's, or a handle's from cuMemCreate. */
struct block {
    CUdeviceptr address;
    uint64_t size, charged;
    struct context *context;
    struct pool *pool;
    struct physical *physical;
    char *content;
    struct block *previous, *next;
};

static inline uint64_t round_up(uint64_t size, uint64_t unit) { return (size + unit - 1) / unit * unit; }

CUdeviceptr reserve_addresses(uint64_t size);
/* Holds the memory that belongs to no context. */
struct tenant *process_tenant(int device);
void add_block(struct block fields);
struct block *block_at(CUdeviceptr address);
void free_block(struct block *block);
CUresult free_address(CUdeviceptr address);
CUresult allocate(struct context *context, CUdeviceptr *address, uint64_t size);

void drop_physical(struct physical *physical);

CUresult pool_make_room(struct pool *pool, uint64_t size);
void pool_add_block(struct pool *pool, CUdeviceptr address, uint64_t size);
void release_destroyed_pools(void);
void pool_trim(struct pool *pool, uint64_t keep);

CUresult graph_allocate(struct graph *graph, CUdeviceptr *address, uint64_t size);
CUresult graph_free(struct graph *graph, CUdeviceptr address);
