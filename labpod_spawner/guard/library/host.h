/* What passes between this process and the host: the files beside the library, and marks on one of them. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "files.h"

/* The host's file, which the first call maps. NULL if it cannot be used. */
const struct turn *host_turn(void);
const char *guard_folder(void);
int open_file(const char *name, int flags);
void *map_file(int descriptor, size_t size, int protection);

/* These locks belong to the open file, so closing another descriptor of it drops nothing. Linux has had them
   since 3.15, but older glibc headers do not name them. */
#define LOCK_NOW 37
#define LOCK_WAITING 38
bool lock_byte(int descriptor, int command, short type, uint64_t byte);

/* Returns a mark that lasts until `unmark`, exec or this process's end. A forked child does not have it. */
void *mark(enum mark_kind kind, uint64_t number);
void unmark(void **marked);

uint64_t now_ns(void);
void sleep_ns(uint64_t length_ns);
/* Starts a detached thread that gets none of the program's signals. */
bool start_thread(void *(*work)(void *), void *argument);
