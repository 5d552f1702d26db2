/* NVML's memory figures, for programs that size themselves by them. */
#pragma once

/* Returns what the program gets in place of NVML's function of that name. Mostly that is `real` itself. */
void *wrap_nvml(const char *name, void *real);
