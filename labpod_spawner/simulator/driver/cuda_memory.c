/* Device memory. An allocation costs the host nothing until something is written to it. */
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "cuda_api.h"

#define LARGE_PAGE (2 * MIB)
#define SMALL_UNIT 512
#define TOO_LARGE ((uint64_t)1 << 50)

struct block {
    CUdeviceptr address;
    uint64_t size, charged;
    struct context *context;
    char *content;
    struct block *previous, *next;
};

static void *by_address;
static struct block *blocks;
/* Above any address that the host hands out. */
static CUdeviceptr next_address = (CUdeviceptr)1 << 56;

static uint64_t round_up(uint64_t size, uint64_t unit) { return (size + unit - 1) / unit * unit; }

/* Blocks that overlap are equal, so a search for one byte finds the block that holds it. */
static int compare(const void *left, const void *right) {
    const struct block *first = left, *second = right;
    return first->address + first->size <= second->address ? -1 : second->address + second->size <= first->address;
}

static struct block *block_at(CUdeviceptr address) {
    struct block **found = tfind(&(struct block){.address = address, .size = 1}, &by_address, compare);
    return found ? *found : NULL;
}

static CUresult allocate(struct context *context, CUdeviceptr *address, uint64_t size) {
    REQUIRE(address && size);
    uint64_t charged = round_up(size, size > MIB ? LARGE_PAGE : SMALL_UNIT);
    if (size > TOO_LARGE || !tenant_take(context->tenant, charged)) return CUDA_ERROR_OUT_OF_MEMORY;
    struct block *block = malloc(sizeof *block);
    *block = (struct block){next_address, size, charged, context, .next = blocks};
    if (blocks) blocks->previous = block;
    blocks = block;
    tsearch(block, &by_address, compare);
    next_address += charged;
    *address = block->address;
    return CUDA_SUCCESS;
}

static void free_block(struct block *block) {
    tenant_give(block->context->tenant, block->charged);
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

API(cuMemAllocPitch, _v2, 3020, CUdeviceptr *address, size_t *pitch, size_t width, size_t height, unsigned element) {
    ENTER_CONTEXT(context);
    REQUIRE(pitch && (element == 4 || element == 8 || element == 16));
    uint64_t size;
    *pitch = round_up(width, SMALL_UNIT);
    if (__builtin_mul_overflow(*pitch, height, &size)) return CUDA_ERROR_OUT_OF_MEMORY;
    return allocate(context, address, size);
}

API(cuMemFree, _v2, 3020, CUdeviceptr address) {
    ENTER;
    if (!address) return CUDA_SUCCESS;
    struct block *block = block_at(address);
    REQUIRE(block && block->address == address);
    free_block(block);
    return CUDA_SUCCESS;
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
    if (!block->content) {
        void *mapped = mmap(NULL, block->size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (mapped == MAP_FAILED) return CUDA_ERROR_OUT_OF_MEMORY;
        block->content = mapped;
    }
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
