#include "nvml_session.h"

#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include "driver.h"
#include "gate.h"
#include "host.h"
#include "loader.h"
#include "nodes.h"

#define LOOK_EVERY_NS (25 * MS)
/* Most releases are over or undone within this, so a call waits for that long. */
#define RELEASE_NS (1000 * MS)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t quiet = PTHREAD_COND_INITIALIZER;
static struct session session;
static void *_Atomic library;
static int (*real_init)(unsigned), (*real_shutdown)(void), (*real_count)(unsigned *);
static unsigned init_flags, users, calls;
/* The host's `changes` when the real one was last initialised, whether that worked or not. */
static uint64_t changes;
static bool has_tried, is_watched, is_kept, is_inherited;
static void *monitors;
static __thread int inside;

bool is_inside_nvml(void) { return inside; }

void *find_in_nvml(const char *name) {
    void *found = real_dlsym()(library, name);
    dlerror();
    return found;
}

static bool is_letting_go(void) { return host_turn()->state == LETTING_GO; }

static bool is_stale(void) {
    return session.is_open && !is_kept &&
           (is_inherited || is_letting_go() || changes != host_turn()->changes);
}

/* This and the next two need the lock. */
static int shut(void) {
    while (calls) pthread_cond_wait(&quiet, &lock);
    inside++;
    int result = session.is_open ? real_shutdown() : NVML_SUCCESS;
    inside--;
    unmark(&monitors);
    session.is_open = has_tried = is_inherited = false;
    session.cards = 0;
    return result;
}

static void *watch(void *unused) {
    pthread_mutex_lock(&lock);
    while (session.is_open) {
        pthread_mutex_unlock(&lock);
        sleep_ns(LOOK_EVERY_NS);
        pthread_mutex_lock(&lock);
        if (is_stale()) shut();
    }
    is_watched = false;
    pthread_mutex_unlock(&lock);
    return unused;
}

static int open_real(void) {
    int result = NVML_SUCCESS;
    /* The host says to let go and then looks for marks, so the mark comes first. */
    monitors = mark(MONITORS, getpid());
    changes = host_turn()->changes;
    if ((has_tried = !is_letting_go())) {
        inside++;
        result = real_init(init_flags);
        session.is_open = result == NVML_SUCCESS;
        if (!session.is_open || !real_count || real_count(&session.cards) != NVML_SUCCESS) session.cards = 0;
        session.number++;
        inside--;
    }
    if (!session.is_open) unmark(&monitors);
    else if (!is_watched) is_watched = start_thread(watch, NULL);
    return result;
}

/* A child has no thread that could let go later. Nor may it shut down what it shares with its parent. */
static void after_fork_in_child(void) {
    if (inside) return;
    pthread_mutex_init(&lock, NULL);
    pthread_cond_init(&quiet, NULL);
    is_inherited = (session.is_open || monitors) && !is_computing();
    calls = is_watched = has_tried = false;
    monitors = NULL;
    if (is_inherited) drop_nodes();
}

static void watch_forks(void) { pthread_atfork(NULL, NULL, after_fork_in_child); }

static void wait_out_a_release(void) {
    static _Atomic uint64_t began_ns;
    while (is_letting_go()) {
        if (!began_ns) began_ns = now_ns();
        if (now_ns() > began_ns + RELEASE_NS) return;
        sleep_ns(MS);
    }
    began_ns = 0;
}

int session_init(void *init, unsigned flags) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    /* Never closed, since our thread may call it at any time. */
    library = open_library_at(init);
    void *shutdown = find_in_nvml("nvmlShutdown"), *count = find_in_nvml("nvmlDeviceGetCount_v2");
    wait_out_a_release();
    pthread_mutex_lock(&lock);
    if (is_stale()) shut();
    int result = NVML_SUCCESS;
    if (!session.is_open) {
        real_init = init, real_shutdown = shutdown, real_count = count, init_flags = flags;
        result = open_real();
    }
    /* With no card NVML may refuse to start, and a program would take that for a machine with none. */
    if (host_turn()->promised_devices && host_turn()->state != OPEN) result = NVML_SUCCESS;
    session.is_used = users += result == NVML_SUCCESS;
    pthread_mutex_unlock(&lock);
    return result;
}

int session_shutdown(void *shutdown) {
    pthread_mutex_lock(&lock);
    bool is_ours = users;
    int result = is_ours && --users == 0 ? shut() : NVML_SUCCESS;
    session.is_used = users;
    is_kept &= session.is_used;
    pthread_mutex_unlock(&lock);
    return is_ours ? result : ((int (*)(void))shutdown)();
}

struct session session_enter(void) {
    wait_out_a_release();
    pthread_mutex_lock(&lock);
    if (is_stale()) shut();
    if (users && !session.is_open && !(has_tried && changes == host_turn()->changes)) open_real();
    struct session now = session;
    calls++, inside++;
    pthread_mutex_unlock(&lock);
    return now;
}

void session_leave(void) {
    pthread_mutex_lock(&lock);
    inside--;
    if (--calls == 0) pthread_cond_broadcast(&quiet);
    pthread_mutex_unlock(&lock);
}

void session_keep(void) {
    pthread_mutex_lock(&lock);
    is_kept = true;
    unmark(&monitors);
    pthread_mutex_unlock(&lock);
}
