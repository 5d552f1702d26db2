/* What a program is told of a card, where that is not just NVML's own answer. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* No function of NVML has more arguments than this, and none is a floating-point number. */
#define NVML_ARGUMENTS 8

/* Whether `name` is this function, in any version. */
bool is_named(const char *name, const char *function);
/* Sees NVML's answer to nvmlDeviceGetMemoryInfo, and lowers it for programs that size themselves by it. */
void adjust_memory(const char *name, void *memory);
/* Answers for a card that is not there: one that has gone, or that will come on demand. */
int answer_for_absent(const char *name, unsigned index, uint64_t *arguments);
/* The count for a workspace with no card. */
unsigned absent_count(void);
