#include "gate.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "ledger.h"
#include "nvml_session.h"
#include "program.h"
#include "waiting.h"

/* Held for a whole wait, so that a process's threads share one outcome. */
static pthread_mutex_t asking = PTHREAD_MUTEX_INITIALIZER;
static void *_Atomic computes;
static void *gave_up_mark;
static bool gave_up;

bool is_computing(void) { return computes; }

static void stop_computing(void) { unmark(&(void *){atomic_exchange(&computes, NULL)}); }

/* The child has the driver's files. It has its parent's mark too, until it has made its own. */
static void after_fork_in_child(void) {
    void *parents = atomic_exchange(&computes, NULL);
    pthread_mutex_init(&asking, NULL);
    gave_up_mark = NULL;
    if (parents) note_computing();
    unmark(&parents);
}

static void add_fork_handler(void) { pthread_atfork(NULL, NULL, after_fork_in_child); }

static void watch_forks(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, add_fork_handler);
}

void note_computing(void) {
    watch_forks();
    void *none = NULL, *marked = computes ? NULL : mark(COMPUTES, getpid());
    if (!marked) return;
    if (atomic_compare_exchange_strong(&computes, &none, marked)) madvise(marked, 1, MADV_DOFORK);
    else unmark(&marked);
}

/* The host may never see the mark of a program that is over at once. */
static void note_passing(void) {
    uint64_t now = now_ns();
    int descriptor = host_turn()->promised_devices ? open_file("ledger", O_WRONLY) : -1;
    if (descriptor < 0) return;
    __attribute__((unused)) ssize_t done =
        pwrite(descriptor, &now, sizeof now, offsetof(struct ledger, passed_ns));
    close(descriptor);
}

static bool is_open(void) { return host_turn()->state == OPEN; }

/* The host closes the gate and then looks for marks, so the look that counts comes after the mark. */
static bool passes(void) {
    if (!is_open()) return false;
    note_computing();
    if (is_open()) return true;
    stop_computing();
    return false;
}

/* That is how people tell a program to use the CPU. */
static bool hides_all_devices(void) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    return visible && (!*visible || *visible == '-');
}

/* CUDA's runtime never calls cuInit again. Where there has never been a GPU, that is just work on the CPU. */
static void give_up(void) {
    const struct turn *host = host_turn();
    bool is_kernel = this_program() == KERNEL;
    gave_up_mark = gave_up_mark ?: mark(GAVE_UP, getpid());
    if (gave_up) return;
    gave_up = true;
    if (host->promised_devices)
        say(is_kernel
                ? "This kernel has no GPU, and CUDA does not ask twice. Restart the kernel to ask again."
                : "This process has no GPU, and CUDA does not ask twice. Run it anew to ask again.");
    else if (host->changes)
        say(is_kernel ? "This workspace has no GPU now. Run `labpod gpu take`, and then restart this kernel."
                      : "This workspace has no GPU now. Run `labpod gpu take`, and then this program anew.");
}

/* A process that has given up does not wait again: a framework calls cuInit several times in a row. */
static bool is_let_in(void) {
    pthread_mutex_lock(&asking);
    bool is_in = computes || passes() || (host_turn()->promised_devices && !gave_up && wait_for_gpu(passes));
    if (is_in) unmark(&gave_up_mark);
    else give_up();
    pthread_mutex_unlock(&asking);
    return is_in;
}

static CUresult start_driver(unsigned flags);

/* Only a workspace on demand exports it: see on_demand/export.c. */
UNEXPORTED_HOOK(cuInit, unsigned flags) {
    const struct turn *host = host_turn();
    if (!host || computes) return start_driver(flags);
    enum program program = this_program();
    /* NVML may start CUDA for an answer of its own. */
    if (is_inside_nvml() || program == MONITOR || program == STRICT_MONITOR || hides_all_devices())
        return is_open() ? CALL(cuInit, flags) : CUDA_NO_DEVICE;
    if (program == JUPYTER_SERVER && host->promised_devices) {
        say("The Jupyter server gets no GPU on demand, since it would never give it back.");
        return CUDA_NO_DEVICE;
    }
    watch_forks();
    while (is_let_in()) {
        uint64_t changes = host->changes;
        CUresult result = start_driver(flags);
        if (result == CUDA_SUCCESS) note_passing();
        else stop_computing();
        /* A release may have begun while the driver looked for cards. The driver can look again. */
        if (result == CUDA_SUCCESS || (is_open() && changes == host->changes)) return result;
    }
    return CUDA_NO_DEVICE;
}

static CUresult start_driver(unsigned flags) {
    CUresult result = CALL(cuInit, flags);
    if (result != CUDA_SUCCESS) return result;
    keep_driver();
    /* From here on a forked child has the driver's files, so it must have the slot's lock as well. */
    own_slot();
    return result;
}

bool ask_for_gpu(void) {
    watch_forks();
    pthread_mutex_lock(&asking);
    bool is_here = is_open() || wait_for_gpu(is_open);
    if (is_here) note_passing();
    pthread_mutex_unlock(&asking);
    return is_here;
}
