/* Device memory. An allocation costs the host nothing until something is written to it. */
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "cuda_memory.h"

static void *by_address;
static struct block *blocks;
/* Above any address that the host hands out. */
static CUdeviceptr next_address = (CUdeviceptr)1 << 56;

/* Blocks that overlap are equal, so a search for one byte finds the block that holds it. */
static int compare(const void *left, const void *right) {
    const struct block *first = left, *second = right;
    return first->address + first->size <= second->address ? -1
                                                           : second->address + second->size <= first->address;
}

struct block *block_at(CUdeviceptr address) {
    struct block **found = tfind(&(struct block){.address = address, .size = 1}, &by_address, compare);
    return found ? *found : NULL;
}

CUdeviceptr reserve_addresses(uint64_t size) {
    CUdeviceptr address = next_address;
    next_address += round_up(size, LARGE_PAGE);
    return address;
}

struct tenant *process_tenant(int device) {
    static struct tenant *tenants[MAX_DEVICES];
    return tenants[device] = tenants[device] ?: tenant_claim(device, false);
}

void add_block(struct block fields) {
    struct block *block = malloc(sizeof *block);
    *block = fields;
    block->next = blocks;
    if (blocks) blocks->previous = block;
    blocks = block;
    tsearch(block, &by_address, compare);
}

CUresult allocate(struct context *context, CUdeviceptr *address, uint64_t size) {
    REQUIRE(address && size);
    TRY(check_unsafe_call());
    uint64_t charged = round_up(size, size > MIB ? LARGE_PAGE : SMALL_UNIT);
    if (size > TOO_LARGE || !tenant_take(context->tenant, charged)) return CUDA_ERROR_OUT_OF_MEMORY;
    *address = reserve_addresses(size);
    add_block((struct block){*address, size, charged, .context = context});
    return CUDA_SUCCESS;
}

void free_block(struct block *block) {
    if (block->context) tenant_give(block->context->tenant, block->charged);
    if (block->pool) block->pool->used -= block->charged;
    if (block->physical) drop_physical(block->physical);
    tdelete(block, &by_address, compare);
    *(block->previous ? &block->previous->next : &blocks) = block->next;
    if (block->next) block->next->previous = block->previous;
    if (block->content) munmap(block->content, block->size);
    free(block);
}

void free_memory_of(struct context *context) {
    for (struct block *block = blocks, *next; block; block = next) {
        next = block->next;
        if (block->context == context) free_block(block);
    }
}

API(cuMemAlloc, _v2, 3020, CUdeviceptr *address, size_t size) {
    ENTER_CONTEXT(context);
    return allocate(context, address, size);
}

API(cuMemAllocPitch, _v2, 3020, CUdeviceptr *address, size_t *pitch, size_t width, size_t height,
    unsigned element) {
    ENTER_CONTEXT(context);
    REQUIRE(pitch && (element == 4 || element == 8 || element == 16));
    uint64_t size;
    *pitch = round_up(width, SMALL_UNIT);
    if (__builtin_mul_overflow(*pitch, height, &size)) return CUDA_ERROR_OUT_OF_MEMORY;
    return allocate(context, address, size);
}

static void *host_pages(size_t size) {
    void *mapped =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return mapped == MAP_FAILED ? NULL : mapped;
}

/* Managed memory may exceed the card, and NVML does not count it. */
API(cuMemAllocManaged, , 6000, CUdeviceptr *address, size_t size, unsigned flags) {
    ENTER_CONTEXT(context);
    REQUIRE(address && size && (flags == 1 || flags == 2));
    TRY(check_unsafe_call());
    char *content = host_pages(size);
    if (!content) return CUDA_ERROR_OUT_OF_MEMORY;
    *address = (CUdeviceptr)content;
    add_block((struct block){*address, size, .context = context, .content = content});
    return CUDA_SUCCESS;
}

CUresult free_address(CUdeviceptr address) {
    struct block *block = block_at(address);
    REQUIRE(!address || (block && block->address == address && !block->physical));
    if (block) free_block(block);
    release_destroyed_pools();
    return CUDA_SUCCESS;
}

API(cuMemFree, _v2, 3020, CUdeviceptr address) {
    ENTER;
    TRY(check_unsafe_call());
    return free_address(address);
}

API(cuMemGetInfo, _v2, 3020, size_t *free_bytes, size_t *total_bytes) {
    ENTER_CONTEXT(context);
    uint64_t total = device_capacity(context->device);
    if (free_bytes) *free_bytes = total - device_used(context->device);
    if (total_bytes) *total_bytes = total;
    return CUDA_SUCCESS;
}

static CUresult content_of(CUdeviceptr address, size_t size, char **content) {
    struct block *block = block_at(address);
    REQUIRE(block && size <= block->address + block->size - address);
    if (!block->content && !(block->content = host_pages(block->size))) return CUDA_ERROR_OUT_OF_MEMORY;
    *content = block->content + (address - block->address);
    return CUDA_SUCCESS;
}

#define ENTER_CONTENT(content) \
    ENTER_CONTEXT(context);    \
    char *content;             \
    TRY(content_of(address, size, &content))

API(cuMemcpyHtoD, _v2, 3020, CUdeviceptr address, const void *source, size_t size) {
    ENTER_CONTENT(content);
    memcpy(content, source, size);
    return CUDA_SUCCESS;
}

API(cuMemcpyDtoH, _v2, 3020, void *target, CUdeviceptr address, size_t size) {
    ENTER_CONTENT(content);
    memcpy(target, content, size);
    return CUDA_SUCCESS;
}

API(cuMemsetD8, _v2, 3020, CUdeviceptr address, unsigned char value, size_t size) {
    ENTER_CONTENT(content);
    memset(content, value, size);
    return CUDA_SUCCESS;
}
