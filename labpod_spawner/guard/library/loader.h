/* What glibc's loader would have found for a program, if the guard were not in its way. */
#pragma once

#include <link.h>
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
/* The guard's export of this name, or NULL. */
void *our_export(const char *name);
/* The next library that came in the same dlopen, or NULL. */
struct link_map *next_in_group(struct link_map *library);
/* What a library has under a tag of its dynamic section: a number, which is 0 if it has none, or a table. */
ElfW(Xword) value_of(const struct link_map *library, int tag);
const void *table_of(const struct link_map *library, int tag);
