/* Leads a library that was opened with RTLD_DEEPBIND to the guard. Such a library prefers its own
   dependencies to a preloaded one, so it gets glibc's dlsym and the driver's functions, and would pass us by.
 */
#pragma once

typedef void *(*dlopen_type)(const char *, int);

/* Where our dlopen jumps. It must not call glibc's, which searches by its caller's own paths. */
dlopen_type choose_dlopen(const char *name, int flags);
/* Does it for the library that this thread opened last. To use that one, it calls dlsym or dlopen first. */
void rebind_last_opened(void);
