/* Virtual memory management. A handle's memory lives until it is both released and unmapped. */
#include <stdlib.h>

#include "cuda_memory.h"

/* `tenant` is NULL for memory on the host. Never freed, so that a stale handle is caught. */
struct physical {
    struct tenant *tenant;
    uint64_t size;
    int references;
};

void drop_physical(struct physical *physical) {
    if (--physical->references == 0 && physical->tenant) tenant_give(physical->tenant, physical->size);
}

API(cuMemGetAllocationGranularity, , 10020, size_t *granularity, const struct properties *properties,
    int option) {
    ENTER;
    REQUIRE(granularity && properties && (option == 0 || option == 1));
    *granularity = LARGE_PAGE;
    return CUDA_SUCCESS;
}

API(cuMemCreate, , 10020, struct physical **handle, size_t size, const struct properties *properties,
    uint64_t flags) {
    ENTER;
    REQUIRE(handle && properties && size && size % LARGE_PAGE == 0 && !flags);
    struct tenant *tenant = NULL;
    if (properties->location.type == LOCATION_DEVICE) {
        int device;
        TRY(find_device(properties->location.id, &device));
        if (!(tenant = process_tenant(device)) || !tenant_take(tenant, size)) return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *handle = malloc(sizeof **handle);
    **handle = (struct physical){tenant, size, 1};
    return CUDA_SUCCESS;
}

API(cuMemRelease, , 10020, struct physical *handle) {
    ENTER;
    REQUIRE(handle && handle->references);
    drop_physical(handle);
    return CUDA_SUCCESS;
}

API(cuMemAddressReserve, , 10020, CUdeviceptr *address, size_t size, size_t alignment, CUdeviceptr hint,
    uint64_t flags) {
    (void)hint;
    ENTER;
    REQUIRE(address && size && size < TOO_LARGE && size % LARGE_PAGE == 0 && alignment <= LARGE_PAGE &&
            !flags);
    *address = reserve_addresses(size);
    return CUDA_SUCCESS;
}

API(cuMemAddressFree, , 10020, CUdeviceptr address, size_t size) {
    ENTER;
    REQUIRE(size && !block_at(address));
    return CUDA_SUCCESS;
}

API(cuMemMap, , 10020, CUdeviceptr address, size_t size, size_t offset, struct physical *handle,
    uint64_t flags) {
    ENTER;
    REQUIRE(handle && handle->references && size && size <= handle->size && !offset && !flags);
    REQUIRE(address % LARGE_PAGE == 0 && size % LARGE_PAGE == 0);
    for (uint64_t page = 0; page < size; page += LARGE_PAGE) REQUIRE(!block_at(address + page));
    handle->references++;
    add_block((struct block){address, size, .physical = handle});
    return CUDA_SUCCESS;
}

API(cuMemSetAccess, , 10020, CUdeviceptr address, size_t size, const void *descriptions, size_t count) {
    ENTER;
    REQUIRE(block_at(address) && size && descriptions && count);
    return CUDA_SUCCESS;
}

/* The range may span several mappings, but cannot cut one. */
API(cuMemUnmap, , 10020, CUdeviceptr address, size_t size) {
    ENTER;
    CUdeviceptr end = address + size;
    for (CUdeviceptr next = address; next != end; next += block_at(next)->size) {
        struct block *block = block_at(next);
        REQUIRE(block && block->physical && block->address == next && block->size <= end - next);
    }
    while (address != end) {
        struct block *block = block_at(address);
        address += block->size;
        free_block(block);
    }
    return CUDA_SUCCESS;
}

API(cuMemRetainAllocationHandle, , 11000, struct physical **handle, void *address) {
    ENTER;
    struct block *block = block_at((CUdeviceptr)address);
    REQUIRE(handle && block && block->physical);
    (*handle = block->physical)->references++;
    return CUDA_SUCCESS;
}
