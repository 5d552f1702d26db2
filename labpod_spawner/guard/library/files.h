/* The files beside the library. files.py is their other side, and the two must agree.
   Times are CLOCK_MONOTONIC, which a container shares with its host. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#define FILES_FORMAT 3
#define SLOTS 256
#define RANKS 8

/* gate.py says what these mean, and in which order they come. */
enum state { ABSENT, OPEN, CLOSED, LETTING_GO };

/* A process marks what it does by a lock on a byte of "turn". Each kind has a range of bytes. */
enum mark_kind { WAITS, COMPUTES, GAVE_UP, MONITORS };
#define MARK_RANGE (1ull << 24)

struct text {
    _Atomic uint64_t number; /* Odd while the host writes. */
    char words[1024];
};

/* "turn": only the host can write it. Each deadline lapses by itself if the host dies. */
struct turn {
    uint64_t format;
    uint64_t cap_bytes;              /* 0 unless it has a share. */
    uint64_t context_bytes;          /* What a context is taken to need, until it is measured. */
    _Atomic uint64_t paced_until_ns; /* 0 for a card's sole tenant. */
    _Atomic uint64_t held_until_ns;
    /* What NVML shows for a slot beyond its allocations: KiB in the low half, the slot's generation in the
     * high. */
    _Atomic uint64_t measured[SLOTS];
    /* Until then a neighbour is at work too, and this share gives way to those of a lower `rank`. */
    _Atomic uint64_t contended_until_ns;
    _Atomic uint64_t rank;
    _Atomic uint64_t state;
    _Atomic uint64_t changes; /* Counts each time that a GPU has come or gone. */
    /* What a workspace on demand gets when it asks. 0 devices for any other. */
    uint64_t promised_devices, promised_bytes;
    char card[64];             /* The name of the share's card file. */
    struct text news, refusal; /* For the processes that wait. */
};

/* One process's part of the ledger. It counts while its first byte is locked, by that process or by a child
   that it forked. */
struct slot {
    _Atomic uint64_t allocated_bytes;
    _Atomic uint64_t managed_bytes; /* The part of that which NVML does not see. */
    _Atomic uint32_t pid;
    _Atomic uint32_t generation; /* Changes with its process or its contexts, which voids a measurement. */
    _Atomic uint32_t contexts;
    _Atomic uint16_t begun,
        ended;                /* Calls that change memory. While they differ, NVML and the slot do too. */
    _Atomic uint64_t busy_ns; /* How long it has had unfinished launches, as of `sampled_ns`. */
    _Atomic uint64_t sampled_ns;
    _Atomic uint64_t waited_ns;  /* When a launch was last held back for the turn. */
    _Atomic uint32_t finished;   /* Launches. This and the next wrap around. */
    _Atomic uint32_t backlog_us; /* The part of `busy_ns` in which its queue was far from running out. */
};

/* "ledger": every process of the workspace maps it. */
struct ledger {
    _Atomic uint64_t slots_used;
    _Atomic uint64_t refused_ns, refused_bytes, refused_left_bytes;
    _Atomic uint64_t starved_ns; /* When the driver last refused memory that was within the cap. */
    uint64_t passed_ns;          /* When a program last got the GPU on demand. */
    uint64_t spare[2];
    struct slot slots[SLOTS];
};

/* "card-UUID": every workspace that could get a share of the card can write it, so it is read and written
   with calls and never mapped. Whatever it holds, it can only hold back a share that the host has told to
   give way. */
struct card {
    uint64_t busy_until_ns[RANKS];
};

_Static_assert(sizeof(struct slot) == 64 && sizeof(struct ledger) == 64 + 64 * SLOTS,
               "files.py counts on these");
