/* The compute share, as seen from one process: it decides when a launch may go. */
#pragma once

#include "ledger.h"

#define IS_ALONE __builtin_expect(atomic_load_explicit(&turn->paced_until_ns, memory_order_relaxed) == 0, 1)

/* Waits until a launch into the stream may go. True if `pace_after_launch` should follow it. */
bool pace_before_launch(CUstream stream);
void pace_after_launch(CUstream stream);
/* These surround a call in which the program waits for its work. */
void pace_before_wait(void);
void pace_after_wait(void);
