/* How the shares of one card tell each other that they have work, so that one can use another's pauses. */
#pragma once

#include <stdint.h>

/* Until when a share that goes before this one has work. 0 if none goes before it. */
uint64_t card_busy_ahead_until(uint64_t now);
/* These need the queue's lock. The first must be repeated every millisecond while there is work. */
void card_say_busy(uint64_t now);
void card_say_idle(uint64_t now);
