/* The real NVML behind a program's calls. It lists its cards when it is initialised, and holds them until it
   is shut down. So we shut it down when a GPU comes or goes, and initialise it again at the next call. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define NVML_NAME "libnvidia-ml.so.1"

enum { NVML_SUCCESS = 0, NVML_INVALID_ARGUMENT = 2, NVML_NOT_SUPPORTED = 3 };

struct session {
    bool is_used;    /* The program has initialised NVML. */
    bool is_open;    /* The real one is initialised. */
    unsigned cards;  /* How many that one has. */
    uint64_t number; /* Counts its initialisations. A handle is good for one of them. */
};

/* These stand in for NVML's own calls. `init` is the one that the program called. */
int session_init(void *init, unsigned flags);
int session_shutdown(void *shutdown);
/* These surround every other call. In between, the session stays as it was returned. */
struct session session_enter(void);
void session_leave(void);
/* From now on it is never shut down, since the program holds something that would go with it. */
void session_keep(void);
bool is_inside_nvml(void);
/* Finds a function of the NVML that the program has initialised. */
void *find_in_nvml(const char *name);
