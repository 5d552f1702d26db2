/* What kind of program this process runs. That decides only whether it asks for a GPU, and what it is told.
 */
#pragma once

#include <stdbool.h>

enum program {
    ANY_PROGRAM,
    JUPYTER_SERVER,
    KERNEL,
    MONITOR,
    /* A monitor that cannot show a card of which little is known. */
    STRICT_MONITOR,
};

enum program this_program(void);
/* Whether CUDA's runtime is loaded, as it is in every program that has imported a GPU framework. */
bool has_cuda_runtime(void);
/* Prints a line to the program's own stderr. */
void say(const char *text);
