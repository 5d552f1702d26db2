/* Memory from cuMemCreate. It belongs to no context, and lives until it is both released and unmapped. */
#include <stdlib.h>

#include "ledger.h"
#include "pools.h"
#include "records.h"

struct range {
    CUdeviceptr start;
    uint64_t length;
};

/* NULL for memory that is not charged here: the host's, or another process's. */
static struct record *find_handle(uint64_t handle, int more_references) {
    WITH_RECORDS;
    struct record *record = record_find(HANDLE, handle);
    if (record) record->references += more_references;
    return record;
}

static void drop_reference(struct record *handle) {
    WITH_RECORDS;
    if (!handle || --handle->references) return;
    record_unlink(handle);
    ledger_adjust(-handle->bytes);
    free(handle);
}

HOOK(cuMemCreate, uint64_t *handle, size_t size, const struct properties *properties, uint64_t flags) {
    if (!properties || is_on_host(properties)) return CALL(cuMemCreate, handle, size, properties, flags);
    CHANGING_MEMORY;
    if (!take_memory(size)) return ledger_refuse(size);
    CUresult result = CALL(cuMemCreate, handle, size, properties, flags);
    if (result == CUDA_SUCCESS) record_add((struct record){HANDLE, *handle, size, .references = 1});
    else ledger_adjust(-size);
    return ledger_note_result(result);
}

HOOK(cuMemRetainAllocationHandle, uint64_t *handle, void *address) {
    CUresult result = CALL(cuMemRetainAllocationHandle, handle, address);
    if (result == CUDA_SUCCESS) find_handle(*handle, 1);
    return result;
}

HOOK(cuMemRelease, uint64_t handle) {
    CHANGING_MEMORY;
    struct record *record = find_handle(handle, 0);
    CUresult result = CALL(cuMemRelease, handle);
    if (result == CUDA_SUCCESS) drop_reference(record);
    return result;
}

HOOK(cuMemMap, CUdeviceptr address, size_t size, size_t offset, uint64_t handle, uint64_t flags) {
    CHANGING_MEMORY;
    struct record *record = find_handle(handle, 1);
    CUresult result = CALL(cuMemMap, address, size, offset, handle, flags);
    if (result == CUDA_SUCCESS)
        record_add((struct record){MAPPING, address, .handle = record, .length = size});
    else drop_reference(record);
    return result;
}

static bool is_mapped_in(const struct record *record, const void *argument) {
    const struct range *range = argument;
    return record->kind == MAPPING && record->key - range->start < range->length;
}

static struct record *take_mappings(struct range range) {
    WITH_RECORDS;
    struct record *only = record_find(MAPPING, range.start);
    if (!only || only->length != range.length) return records_take_all(is_mapped_in, &range);
    record_unlink(only);
    only->next = NULL;
    return only;
}

HOOK(cuMemUnmap, CUdeviceptr address, size_t size) {
    CHANGING_MEMORY;
    struct record *mapping = take_mappings((struct range){address, size});
    CUresult result = CALL(cuMemUnmap, address, size);
    for (struct record *next; mapping; mapping = next) {
        next = mapping->next;
        if (result == CUDA_SUCCESS) drop_reference(mapping->handle);
        record_freed(mapping, result);
    }
    return result;
}
