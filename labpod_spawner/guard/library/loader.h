/* What glibc's loader would have found for a program, if the guard were not in its way. */
#pragma once

#include <stdbool.h>

#define DRIVER_NAME "libcuda.so.1"
/* Sanitizers call dlsym before they are ready to check anything. */
#define UNCHECKED __attribute__((no_sanitize("address", "thread", "undefined")))

typedef void *(*dlsym_type)(void *, const char *);

dlsym_type real_dlsym(void);
/* As dlsym, for the code at `caller`. It never finds one of our exports. */
void *find_without_guard(void *handle, const char *name, const void *caller);
/* What a call to our export of this name would have reached. */
void *find_behind_export(const char *name, const void *caller);
/* Whether the address is in a library that gives itself this name, by whatever path it was loaded. */
bool is_in_library(const void *address, const char *name);
/* A new handle of the library that has this address, or NULL. */
void *open_library_at(const void *address);
