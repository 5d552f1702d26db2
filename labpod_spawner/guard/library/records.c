#include "records.h"

#include <pthread.h>
#include <stdlib.h>

#include "ledger.h"
#include "pools.h"

#define FIRST_BUCKETS 256

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct record *first_buckets[FIRST_BUCKETS], **buckets = first_buckets;
static size_t bucket_count = FIRST_BUCKETS, record_count;

/* A child holds none of its parent's memory. */
static void forget_in_child(void) {
    pthread_mutex_init(&lock, NULL);
    for (size_t index = 0; index < FIRST_BUCKETS; index++) first_buckets[index] = NULL;
    buckets = first_buckets;
    bucket_count = FIRST_BUCKETS;
    record_count = 0;
}

int lock_records(void) {
    static bool watching_forks;
    pthread_mutex_lock(&lock);
    if (!watching_forks) watching_forks = pthread_atfork(NULL, NULL, forget_in_child) == 0;
    return 0;
}

void unlock_records(int *unused) {
    (void)unused;
    pthread_mutex_unlock(&lock);
}

static struct record **bucket_of(uint64_t key) {
    return &buckets[(key * 0x9E3779B97F4A7C15ull >> 32) & (bucket_count - 1)];
}

static void grow(void) {
    struct record **old = buckets, **larger = calloc(bucket_count * 4, sizeof *larger);
    size_t old_count = bucket_count;
    if (!larger) return;
    buckets = larger;
    bucket_count *= 4;
    for (size_t index = 0; index < old_count; index++) {
        for (struct record *record; (record = old[index]);) {
            old[index] = record->next;
            struct record **end = bucket_of(record->key);
            while (*end) end = &(*end)->next;
            *end = record;
            record->next = NULL;
        }
    }
    if (old != first_buckets) free(old);
}

/* Where a key is briefly there twice, the newer record is found first. */
void record_put(struct record *record) {
    if (++record_count > bucket_count) grow();
    record->next = *bucket_of(record->key);
    *bucket_of(record->key) = record;
}

struct record *record_find(enum kind kind, uint64_t key) {
    struct record *record = *bucket_of(key);
    while (record && (record->key != key || record->kind != kind)) record = record->next;
    return record;
}

void record_unlink(struct record *record) {
    struct record **link = bucket_of(record->key);
    while (*link != record) link = &(*link)->next;
    *link = record->next;
    record_count--;
}

struct record *records_take_all(bool (*matches)(const struct record *, const void *), const void *argument) {
    struct record *taken = NULL;
    for (size_t index = 0; index < bucket_count; index++) {
        for (struct record *record = buckets[index], *next; record; record = next) {
            next = record->next;
            if (!matches(record, argument)) continue;
            record_unlink(record);
            record->next = taken;
            taken = record;
        }
    }
    return taken;
}

/* Without host memory for a record, the charge stays until the process ends. */
void record_add(struct record fields) {
    struct record *record = malloc(sizeof *record);
    if (!record) return;
    *record = fields;
    if (record->managed) own_slot()->managed_bytes += record->bytes;
    WITH_RECORDS;
    record_put(record);
}

struct record *record_take(enum kind kind, uint64_t key) {
    WITH_RECORDS;
    struct record *record = record_find(kind, key);
    if (record) record_unlink(record);
    return record;
}

CUresult record_freed(struct record *record, CUresult result) {
    if (record && result != CUDA_SUCCESS) {
        WITH_RECORDS;
        record_put(record);
    } else if (record) {
        if (record->managed) own_slot()->managed_bytes -= record->bytes;
        if (record->pool) pool_forget_allocation(record->pool);
        ledger_adjust(-record->bytes);
        free(record);
    }
    return result;
}

static bool is_in_context(const struct record *record, const void *context) {
    return record->context == context;
}

void records_end_context(CUcontext context) {
    struct record *taken;
    {
        WITH_RECORDS;
        taken = records_take_all(is_in_context, context);
    }
    for (struct record *next; taken; taken = next) {
        next = taken->next;
        record_freed(taken, CUDA_SUCCESS);
    }
}
