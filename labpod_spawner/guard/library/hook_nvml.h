/* Stands before every function of NVML that a program looks up, so that it follows a GPU that comes and goes.
 */
#pragma once

/* Returns what the program gets in place of `real`, which it found under that name. */
void *wrap_nvml(const char *name, void *real);
