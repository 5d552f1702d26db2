/* The compute share, as seen from one process: it holds launches back out of turn, and reports when it is
 * busy. */
#pragma once

#include "driver.h"

/* Waits until a launch into the stream may go. True if `pace_after_launch` should follow it. */
bool pace_before_launch(CUstream stream);
void pace_after_launch(CUstream stream);
/* Our events go with their context, so this comes before its end. */
void pace_forget_context(CUcontext context);

/* Whether we saw the context made, and so will see it end. */
bool is_known_context(CUcontext context);
