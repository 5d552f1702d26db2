/* Asks the host for the workspace's GPU, and waits for it. Only one thread may do so at a time. */
#pragma once

#include <stdbool.h>

/* Prints what the host says, until `passes` is true. False after a refusal, SIGINT or SIGTERM. */
bool wait_for_gpu(bool (*passes)(void));
