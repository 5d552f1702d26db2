/* Launched work cannot be recalled, so only about WINDOW_NS of it is let into the queue. An event after each
   launch tells when it is done, and a thread samples those events to tell the host how long this process is
   busy. */
#include "pace.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <time.h>

#include "ledger.h"

#define MS 1000000ull
#define WINDOW_NS (10 * MS)
#define MIN_QUEUED 2
#define MAX_QUEUED 64
#define MARKS (2 * MAX_QUEUED)
#define SAMPLE_EVERY_NS MS
#define SAMPLE_ON_FOR_NS (100 * MS)
/* A running kernel may be waiting for the very launch that we hold back. */
#define LONGEST_WAIT_NS (10000 * MS)
#define EVENT_WITHOUT_TIMING 2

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
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t launched = PTHREAD_COND_INITIALIZER;
/* The first `queued` follow unfinished launches, oldest first. The rest of `made` are spare. */
static struct mark marks[MARKS];
static int queued, made;
static int done_now, done_before;
static uint64_t window_began_ns, launched_ns;
static bool sampling, exiting;
/* A wait ran out. The queued work may be waiting for the program, so no more is held until some of it ends.
 */
static _Atomic bool stuck;

static struct mark mark_for(CUstream stream) {
    return (struct mark){NULL, current_context(), stream, stream == PER_THREAD(NULL) ? pthread_self() : 0};
}

static bool has_stream(int among_first, const struct mark *wanted) {
    for (const struct mark *mark = marks; mark < marks + among_first; mark++)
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

/* Needs the lock, and the relaxed capture mode. */
static void retire_finished(uint64_t now) {
    if (now - window_began_ns >= WINDOW_NS) {
        done_before = now - window_began_ns < 2 * WINDOW_NS ? done_now : 0;
        done_now = 0;
        window_began_ns = now;
    }
    int kept = 0;
    for (int index = 0; index < queued; index++) {
        /* A stream finishes in order, so only its oldest launch needs asking about. */
        if (has_stream(kept, &marks[index]) || CALL(cuEventQuery, marks[index].event) == CUDA_NOT_READY)
            swap(kept++, index);
        else done_now++;
    }
    if (kept < queued) stuck = false;
    queued = kept;
}

static void sleep_ns(uint64_t length_ns) { nanosleep(&(struct timespec){0, length_ns}, NULL); }

static void *sample(void *own) {
    struct slot *slot = own;
    relax_capture();
    pthread_mutex_lock(&lock);
    for (uint64_t last = now_ns(); !exiting;) {
        if (!queued && last > launched_ns + SAMPLE_ON_FOR_NS) {
            pthread_cond_wait(&launched, &lock);
            last = now_ns();
        }
        pthread_mutex_unlock(&lock);
        sleep_ns(SAMPLE_EVERY_NS);
        pthread_mutex_lock(&lock);
        uint64_t now = now_ns();
        if (!exiting) retire_finished(now);
        if (queued) slot->busy_ns += now - last;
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
    queued = made = 0;
    sampling = false;
}

static void watch_the_process(void) {
    pthread_atfork(NULL, NULL, forget_in_child);
    atexit(stop_at_exit);
}

static void start_sampling(void) {
    sigset_t all, before;
    pthread_t thread;
    /* The program's signals must go to its own threads. */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    sampling = pthread_create(&thread, NULL, sample, own_slot()) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (sampling) pthread_detach(thread);
}

/* As many may be queued as lately finished in one window. An empty stream never waits for the others. */
static bool is_within_window(const struct mark *wanted) {
    int window = done_now > done_before ? done_now : done_before;
    return stuck || queued < MIN_QUEUED || (queued < window && queued < MAX_QUEUED) ||
           !has_stream(queued, wanted);
}

static bool has_room(const struct mark *wanted) {
    pthread_mutex_lock(&lock);
    uint64_t now = now_ns();
    bool room = exiting || (now - window_began_ns < WINDOW_NS && is_within_window(wanted));
    if (!room) {
        RELAX_CAPTURE;
        retire_finished(now);
        room = is_within_window(wanted);
    }
    pthread_mutex_unlock(&lock);
    return room;
}

bool pace_before_launch(CUstream stream) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    struct slot *slot = own_slot();
    uint64_t began = now_ns();
    if (!slot || began >= turn->paced_until_ns || is_capturing(stream)) return false;
    pthread_once(&once, watch_the_process);
    struct mark wanted = mark_for(stream);
    for (uint64_t now = began; now < turn->paced_until_ns; now = now_ns()) {
        bool held = now < turn->held_until_ns;
        if (held) slot->waited_ns = now;
        else if (has_room(&wanted)) break;
        if (now - began >= LONGEST_WAIT_NS) {
            stuck = !held;
            break;
        }
        /* Short kernels need a quick answer, and long ones do not. */
        uint64_t pause_ns = (now - began) / 8;
        if (pause_ns < MS / 100) sched_yield();
        else sleep_ns(pause_ns < MS / 2 ? pause_ns : MS / 2);
    }
    return true;
}

/* Moves a spare event of the context to the end of the queued ones. */
static bool find_spare(CUcontext context) {
    int index = queued;
    while (index < made && marks[index].context != context) index++;
    if (index == made) {
        if (made == MARKS || !is_known_context(context)) return false;
        RELAX_CAPTURE;
        if (CALL(cuEventCreate, &marks[made].event, EVENT_WITHOUT_TIMING) != CUDA_SUCCESS) return false;
        marks[made++].context = context;
    }
    swap(index, queued);
    return true;
}

void pace_after_launch(CUstream stream) {
    struct mark mark = mark_for(stream);
    pthread_mutex_lock(&lock);
    if (!exiting && find_spare(mark.context) &&
        CALL(cuEventRecord, mark.event = marks[queued].event, stream) == CUDA_SUCCESS) {
        marks[queued++] = mark;
        launched_ns = now_ns();
        if (!sampling) start_sampling();
        pthread_cond_signal(&launched);
    }
    pthread_mutex_unlock(&lock);
}

void pace_forget_context(CUcontext context) {
    pthread_mutex_lock(&lock);
    int kept = 0, kept_queued = 0;
    for (int index = 0; index < made; index++) {
        if (marks[index].context == context) {
            CALL(cuEventDestroy_v2, marks[index].event);
        } else {
            kept_queued += index < queued;
            marks[kept++] = marks[index];
        }
    }
    made = kept;
    queued = kept_queued;
    pthread_mutex_unlock(&lock);
}
