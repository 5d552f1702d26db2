/* The workspace's memory, summed over its processes. However a process dies, its part goes when the driver
   frees it. */
#pragma once

#include "driver.h"
#include "files.h"

/* Until the first call that needs the files, `turn` is a stand-in that says to take the slow path. */
extern const struct turn *_Atomic turn;

/* This process's slot. NULL if the files cannot be used, and then all memory is refused. */
struct slot *own_slot(void);
uint64_t now_ns(void);
void sleep_ns(uint64_t length_ns);
/* Opens a file beside the library. It needs a slot. */
int open_file(const char *name, int flags);

/* Opens a hook that changes memory. */
#define CHANGING_MEMORY                                                       \
    __attribute__((cleanup(end_change))) struct slot *slot_ = begin_change(); \
    if (!slot_) return CUDA_OUT_OF_MEMORY

struct slot *begin_change(void);
void end_change(struct slot **slot);

/* The rest need a slot. */
bool ledger_take(uint64_t bytes);
/* For memory that the driver has already taken, or has given back. */
void ledger_adjust(int64_t bytes);
/* Turns what was taken for a context into a counted context, or with -1 counts one less. */
void ledger_count_context(int change);
uint64_t ledger_left(void);
/* Tells the host, and returns CUDA's own error. */
CUresult ledger_refuse(uint64_t bytes);
/* Passes on the result of a call whose memory was within the cap. */
CUresult ledger_note_result(CUresult result);
