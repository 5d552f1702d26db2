#include "card.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include "ledger.h"

#define BUSY_LEASE_NS (3 * MS)
/* A program that waits for each kernel launches the next within this. That is no pause. */
#define LINGER_NS (MS / 8)

static int descriptor = -1;
static struct stat opened;
static uint64_t said_until_ns;

static void open_card(void) {
    descriptor = open_file(turn->card, O_RDWR);
    fstat(descriptor, &opened);
}

/* A program may have closed our descriptor, and got its number for a file of its own. */
static bool is_open(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    struct stat file;
    pthread_once(&once, open_card);
    return fstat(descriptor, &file) == 0 && file.st_ino == opened.st_ino && file.st_dev == opened.st_dev;
}

uint64_t card_busy_ahead_until(uint64_t now) {
    struct card card = {0};
    uint64_t rank = turn->rank, latest = 0;
    if (!rank || now >= turn->contended_until_ns || !is_open() ||
        pread(descriptor, &card, sizeof card, 0) < 0)
        return 0;
    for (uint64_t ahead = 0; ahead < rank && ahead < RANKS; ahead++) {
        uint64_t until = card.busy_until_ns[ahead];
        if (until > latest && until < now + 100 * BUSY_LEASE_NS) latest = until;
    }
    return latest;
}

static void say(uint64_t now, uint64_t until) {
    uint64_t rank = turn->rank;
    if (rank < RANKS && now < turn->contended_until_ns && is_open() &&
        pwrite(descriptor, &until, sizeof until, rank * sizeof until) > 0)
        said_until_ns = until;
}

void card_say_busy(uint64_t now) {
    if (said_until_ns < now + BUSY_LEASE_NS - MS / 2) say(now, now + BUSY_LEASE_NS);
}

void card_say_idle(uint64_t now) { say(now, now + LINGER_NS); }
