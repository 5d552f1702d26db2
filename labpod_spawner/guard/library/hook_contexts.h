/* What the other hooks need to know of contexts. */
#pragma once

#include "driver.h"

/* The context that holds this one's memory: itself, or for a green context the device's primary one. */
CUcontext owner_of(CUcontext context);
/* Whether we saw the context made, and so will see it end. */
bool is_known_context(CUcontext context);
