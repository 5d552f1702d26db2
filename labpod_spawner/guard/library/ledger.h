/* The workspace's memory, summed over its processes. However a process dies, its part goes when the driver
   frees it. */
#pragma once

#include "driver.h"
#include "host.h"

/* Until the first call that needs the files, `turn` is a stand-in that says to take the slow path. */
extern const struct turn *_Atomic turn;

/* This process's slot. NULL before CUDA has started, or if the files cannot be used. Then all memory is
   refused, with the error of `why_no_slot`. */
struct slot *own_slot(void);
CUresult why_no_slot(void);
/* Gets a slot in a process that may never start CUDA. That is enough for `ledger_left`. */
bool ledger_join(void);
/* False once CUDA has started on whole cards or a slice. */
bool is_capped(void);

/* Opens a hook that changes memory. */
#define CHANGING_MEMORY                                                       \
    __attribute__((cleanup(end_change))) struct slot *slot_ = begin_change(); \
    if (!slot_) return why_no_slot()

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
