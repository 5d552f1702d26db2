/* This process's unfinished launches. An event after a launch tells when it is done, and a thread samples
   those events to tell the host and the neighbours when this process is busy. */
#pragma once

#include "driver.h"

/* Whether a launch keeps the queued work within the window, judged by how long recent launches took. With a
   window of 0 the stream must be empty. */
bool queue_has_room(CUstream stream, uint64_t window_ns);
/* The queued work may be waiting for the program, so there is room until some of it ends. */
void queue_gives_up(void);
/* Whether the next launch can go unwatched. Among very short ones, a few events tell enough. */
bool queue_skips(void);
void queue_add(CUstream stream);
/* Looks at the events now, and returns whether work is left. */
bool queue_refresh(void);
/* Our events go with their context, and a green context's with its primary. So this comes before the end. */
void queue_forget_context(CUcontext context);
