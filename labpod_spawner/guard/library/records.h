/* What this process holds, by the address or handle through which it will give it back. */
#pragma once

#include "driver.h"

enum kind { ADDRESS, ARRAY, HANDLE, MAPPING, CONTEXT, GREEN_CONTEXT, STACKS };

struct record {
    enum kind kind;
    uint64_t key;
    uint64_t bytes; /* What the ledger was charged. */
    bool managed;
    CUcontext context;     /* If its memory goes with a context. */
    struct pool *pool;     /* If its memory is a pool's. */
    struct record *handle; /* For a mapping: the memory behind it, and the length of its range. */
    uint64_t length;
    int references;    /* For a handle: unreleased copies of it, and mappings. */
    CUcontext primary; /* For a green context: the one that it is a part of, and their device. */
    int device;
    struct record *next;
};

/* Guards the records and their counts, and is never held across a call to the driver. */
#define WITH_RECORDS __attribute__((cleanup(unlock_records), unused)) int records_ = lock_records()

int lock_records(void);
void unlock_records(int *unused);

/* These need WITH_RECORDS. */
void record_put(struct record *record);
struct record *record_find(enum kind kind, uint64_t key);
void record_unlink(struct record *record);
/* Unlinks each record that matches, and returns them as a list. */
struct record *records_take_all(bool (*matches)(const struct record *, const void *), const void *argument);

/* These take the lock themselves. */
void record_add(struct record fields);
/* The driver may hand a freed address to another thread at once, so a record comes out before its free. */
struct record *record_take(enum kind kind, uint64_t key);
/* Gives a taken record's memory back, or puts the record back if the free failed. */
CUresult record_freed(struct record *record, CUresult result);
void records_end_context(CUcontext context);
