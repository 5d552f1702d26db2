/* Lets a process start CUDA only while its workspace has a GPU, and on demand asks for one. gate.py is the
   host's side. */
#pragma once

#include <stdbool.h>

/* Whether this process has started CUDA, or was forked from one that has. */
bool is_computing(void);
/* Tells the host so, for a process whose cuInit we did not see. */
void note_computing(void);
/* Waits for a workspace's GPU on demand without starting CUDA. It then stays only for a while. */
bool ask_for_gpu(void);
