#include "queue.h"

#include <pthread.h>
#include <stdlib.h>

#include "card.h"
#include "hook_contexts.h"
#include "ledger.h"

#define MIN_QUEUED 2
/* However short launches have been, the next may be long. So a window takes at most one for each of these. */
#define SHORTEST_COUNTED_NS (MS / 6)
#define MAX_QUEUED 1024
#define MARKS (MAX_QUEUED + 64)
#define MOST_SKIPPED 15
#define SAMPLE_EVERY_NS MS
#define SAMPLE_ON_FOR_NS (100 * MS)
#define RECENT_NS (20 * MS)
/* There is a backlog if the queue has not run out for this long, and is full or holds an old launch. */
#define BACKLOG_NS (50 * MS)
#define EVENT_WITHOUT_TIMING 2

IMPORT(cuStreamGetCtx, CUstream, CUcontext *);
IMPORT(cuCtxPushCurrent_v2, CUcontext);
IMPORT(cuCtxPopCurrent_v2, CUcontext *);
IMPORT(cuEventCreate, CUevent *, unsigned);
IMPORT(cuEventRecord, CUevent, CUstream);
IMPORT(cuEventQuery, CUevent);
IMPORT(cuEventDestroy_v2, CUevent);

/* Each thread's default stream has the same handle, so `thread` tells those apart. */
struct mark {
    CUevent event;
    CUcontext context;
    CUstream stream;
    pthread_t thread;
    uint64_t launched_ns;
    int launches; /* Its own, and those that were skipped before it. */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t launched = PTHREAD_COND_INITIALIZER;
/* The first `queued` follow unfinished launches, oldest first. The rest of `made` are spare. */
static struct mark marks[MARKS];
static int queued, made, queued_launches;
/* How many launches finished lately, and in how much busy time. */
static uint64_t recent_launches, recent_ns;
static uint64_t launched_ns, ran_out_ns, full_ns;
static bool sampling, exiting;
static _Atomic bool stuck;
static _Atomic int skipped, may_skip;

static struct mark mark_for(CUstream stream) {
    pthread_t thread = stream == PER_THREAD(NULL) ? pthread_self() : 0;
    struct mark mark = {.stream = stream, .thread = thread};
    /* A green context's stream takes launches whichever context is current, but only events of its own. */
    CALL(cuStreamGetCtx, stream, &mark.context);
    return mark;
}

static bool has_stream(int among_first, const struct mark *wanted) {
    for (const struct mark *mark = marks + among_first; mark-- > marks;)
        if (mark->stream == wanted->stream && mark->context == wanted->context &&
            mark->thread == wanted->thread)
            return true;
    return false;
}

static void swap(int first, int second) {
    struct mark held = marks[first];
    marks[first] = marks[second];
    marks[second] = held;
}

static uint64_t launches_within(uint64_t length_ns) {
    return length_ns * recent_launches / (recent_ns + SAMPLE_EVERY_NS);
}

/* Needs the lock, and the relaxed capture mode. */
static void retire_finished(uint64_t now) {
    struct slot *slot = own_slot();
    int kept = 0, finished = 0;
    for (int index = 0; index < queued; index++) {
        /* A stream finishes in order, so only its oldest launch needs asking about. */
        if (has_stream(kept, &marks[index]) || CALL(cuEventQuery, marks[index].event) == CUDA_NOT_READY)
            swap(kept++, index);
        else finished += marks[index].launches;
    }
    if (!finished) return;
    stuck = false;
    queued = kept;
    queued_launches -= finished;
    slot->finished += finished;
    recent_launches += finished;
    if (recent_launches > 4 * MAX_QUEUED || (recent_ns > RECENT_NS && recent_launches >= 8)) {
        recent_ns = recent_ns * (recent_launches / 2) / recent_launches;
        recent_launches /= 2;
    }
    uint64_t per_mark = launches_within(SAMPLE_EVERY_NS / 2);
    may_skip = per_mark < MOST_SKIPPED ? per_mark : MOST_SKIPPED;
    if (queued) return;
    card_say_idle(now);
    /* It has not run out if the next launch is only waiting for its turn. */
    if (now > slot->waited_ns + 2 * SAMPLE_EVERY_NS && now > full_ns + SAMPLE_EVERY_NS) ran_out_ns = now;
}

static bool has_backlog(uint64_t now) {
    return now > ran_out_ns + BACKLOG_NS &&
           (now < full_ns + BACKLOG_NS || now > marks[0].launched_ns + BACKLOG_NS / 2);
}

static void *sample(void *own) {
    struct slot *slot = own;
    relax_capture();
    pthread_mutex_lock(&lock);
    for (uint64_t last = now_ns(); !exiting;) {
        if (!queued && last > launched_ns + SAMPLE_ON_FOR_NS) {
            recent_launches = recent_ns = may_skip = 0;
            pthread_cond_wait(&launched, &lock);
            last = now_ns();
        }
        pthread_mutex_unlock(&lock);
        sleep_ns(SAMPLE_EVERY_NS);
        pthread_mutex_lock(&lock);
        uint64_t now = now_ns();
        if (!exiting) retire_finished(now);
        if (queued) {
            card_say_busy(now);
            recent_ns += now - last;
            slot->busy_ns += now - last;
            if (has_backlog(now)) slot->backlog_us += (now - last) / 1000;
        }
        slot->sampled_ns = last = now;
    }
    pthread_mutex_unlock(&lock);
    return NULL;
}

/* Runs before the driver takes itself apart. */
static void stop_at_exit(void) {
    pthread_mutex_lock(&lock);
    exiting = true;
    pthread_mutex_unlock(&lock);
}

static void forget_in_child(void) {
    pthread_mutex_init(&lock, NULL);
    pthread_cond_init(&launched, NULL);
    queued = made = queued_launches = 0;
    sampling = false;
}

static void watch_the_process(void) {
    pthread_atfork(NULL, NULL, forget_in_child);
    atexit(stop_at_exit);
}

/* An empty stream never waits for the others. */
static bool is_within_window(const struct mark *wanted, uint64_t window_ns) {
    uint64_t count = queued_launches;
    bool fits = count < launches_within(window_ns) && count < window_ns / SHORTEST_COUNTED_NS;
    return exiting || stuck || (window_ns && queued < MIN_QUEUED) || (fits && queued < MAX_QUEUED) ||
           !has_stream(queued, wanted);
}

bool queue_has_room(CUstream stream, uint64_t window_ns) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_the_process);
    struct mark wanted = mark_for(stream);
    pthread_mutex_lock(&lock);
    bool room = is_within_window(&wanted, window_ns);
    if (!room) {
        RELAX_CAPTURE;
        retire_finished(full_ns = now_ns());
        room = is_within_window(&wanted, window_ns);
    }
    pthread_mutex_unlock(&lock);
    return room;
}

void queue_gives_up(void) { stuck = true; }

bool queue_skips(void) {
    if (skipped >= may_skip) return false;
    skipped++;
    return true;
}

static bool create_event(CUevent *event, CUcontext context) {
    RELAX_CAPTURE;
    if (CALL(cuCtxPushCurrent_v2, context) != CUDA_SUCCESS) return false;
    CUresult result = CALL(cuEventCreate, event, EVENT_WITHOUT_TIMING);
    CALL(cuCtxPopCurrent_v2, &context);
    return result == CUDA_SUCCESS;
}

/* Moves a spare event of the context to the end of the queued ones. */
static bool find_spare(CUcontext context) {
    int index = queued;
    while (index < made && marks[index].context != context) index++;
    if (index == made) {
        if (made == MARKS || !is_known_context(owner_of(context))) return false;
        if (!create_event(&marks[made].event, context)) return false;
        marks[made++].context = context;
    }
    swap(index, queued);
    return true;
}

void queue_add(CUstream stream) {
    struct mark mark = mark_for(stream);
    pthread_mutex_lock(&lock);
    if (!exiting && find_spare(mark.context) &&
        CALL(cuEventRecord, mark.event = marks[queued].event, stream) == CUDA_SUCCESS) {
        mark.launched_ns = launched_ns = now_ns();
        queued_launches += mark.launches = 1 + atomic_exchange(&skipped, 0);
        marks[queued++] = mark;
        card_say_busy(launched_ns);
        if (!sampling) sampling = start_thread(sample, own_slot());
        pthread_cond_signal(&launched);
    }
    pthread_mutex_unlock(&lock);
}

bool queue_refresh(void) {
    pthread_mutex_lock(&lock);
    if (queued && !exiting) {
        RELAX_CAPTURE;
        retire_finished(now_ns());
    }
    bool busy = queued;
    pthread_mutex_unlock(&lock);
    return busy;
}

void queue_forget_context(CUcontext context) {
    pthread_mutex_lock(&lock);
    int kept = 0, kept_queued = 0;
    for (int index = 0; index < made; index++) {
        if (marks[index].context == context || owner_of(marks[index].context) == context) {
            CALL(cuEventDestroy_v2, marks[index].event);
            if (index < queued) queued_launches -= marks[index].launches;
        } else {
            kept_queued += index < queued;
            marks[kept++] = marks[index];
        }
    }
    made = kept;
    queued = kept_queued;
    pthread_mutex_unlock(&lock);
}
