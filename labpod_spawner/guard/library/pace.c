/* Launched work cannot be recalled, so only a window of it is let into the queue. The window is short while a
   neighbour works, and long for a program that needs one to keep the card busy. */
#include "pace.h"

#include <sched.h>

#include "card.h"
#include "queue.h"

/* By whether the card is contended, and then by whether the program overlaps. */
static const uint64_t WINDOW_NS[2][2] = {{100 * MS, 500 * MS}, {10 * MS, 250 * MS}};
/* A program overlaps if it turns to other work for this long while its launches are still queued. */
#define OVERLAP_NS (10 * MS)
#define OVERLAPS_FOR_NS (10000 * MS)
/* A pause of a neighbour's that is shorter than this gets only one launch at a time, as it may end soon. */
#define SHORT_PAUSE_NS (3 * MS)
#define LOOK_FOR_PAUSE_NS (MS / 8)
/* A running kernel may be waiting for the very launch that we hold back. */
#define LONGEST_WAIT_NS (10000 * MS)

/* When the program last left a call of ours with work queued. 0 if there was none. */
static _Atomic uint64_t left_ns;
static _Atomic uint64_t overlapped_ns, overlaps_until_ns;

/* It takes two such times, since a busy machine can cause one. */
static void note_return(uint64_t now) {
    uint64_t left = atomic_exchange(&left_ns, 0);
    if (!left || now < left + OVERLAP_NS) return;
    if (now < atomic_exchange(&overlapped_ns, now) + OVERLAPS_FOR_NS)
        overlaps_until_ns = now + OVERLAPS_FOR_NS;
}

static void wait_for_room(struct slot *slot, CUstream stream, uint64_t began) {
    for (uint64_t now = began; now < turn->paced_until_ns; now = now_ns()) {
        uint64_t ahead_until = card_busy_ahead_until(now);
        bool held = now < turn->held_until_ns || now < ahead_until;
        uint64_t window_ns = WINDOW_NS[now < turn->contended_until_ns][now < overlaps_until_ns];
        if (held) slot->waited_ns = now;
        else if (queue_has_room(stream, now < ahead_until + SHORT_PAUSE_NS ? 0 : window_ns)) return;
        if (now - began >= LONGEST_WAIT_NS) {
            if (!held) queue_gives_up();
            return;
        }
        /* Short kernels need a quick answer, and long ones do not. */
        uint64_t pause_ns = now < ahead_until ? LOOK_FOR_PAUSE_NS : (now - began) / 8;
        if (pause_ns < MS / 100) sched_yield();
        else sleep_ns(pause_ns < MS / 2 ? pause_ns : MS / 2);
    }
}

bool pace_before_launch(CUstream stream) {
    struct slot *slot = own_slot();
    uint64_t now = now_ns();
    if (!slot || now >= turn->paced_until_ns) return false;
    if (now >= turn->contended_until_ns && queue_skips()) return false;
    if (is_capturing(stream)) return false;
    note_return(now);
    wait_for_room(slot, stream, now);
    return true;
}

void pace_after_launch(CUstream stream) {
    queue_add(stream);
    left_ns = now_ns();
}

void pace_before_wait(void) {
    if (!IS_ALONE) note_return(now_ns());
}

void pace_after_wait(void) {
    if (!IS_ALONE) left_ns = queue_refresh() ? now_ns() : 0;
}
