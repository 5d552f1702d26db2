/* What a wait must do about the Python around it. In any other program these do nothing. */
#pragma once

/* A kernel copies its stderr to the cell with a Python thread, and PyTorch calls cuInit with the GIL held. So
   a kernel's main thread lets go of the GIL while it waits. Returns what `python_resume` needs, or NULL. */
void *python_pause(void);
void python_resume(void *paused);
/* Python raises KeyboardInterrupt only in its main thread, and another would go on, on the CPU. */
void python_interrupt_thread(void);
