#include "python.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "loader.h"
#include "program.h"

#define PYTHON(result, name, ...) ((result (*)(__VA_ARGS__))find(#name))

static void *find(const char *name) {
    void *found = real_dlsym()(RTLD_DEFAULT, name);
    dlerror();
    return found;
}

static bool is_main_thread(void) { return syscall(SYS_gettid) == getpid(); }

/* This thread's state, if it runs Python code. */
static void *own_state(void) {
    void *(*get)(void) = find("PyGILState_GetThisThreadState");
    return get ? get() : NULL;
}

static bool holds_the_gil(void) {
    void *(*running)(void) = find("PyThreadState_GetUnchecked") ?: find("_PyThreadState_UncheckedGet");
    return running && own_state() && running() == own_state();
}

/* Nowhere else, since a second thread could take the GIL and then wait for a lock that our caller holds. */
void *python_pause(void) {
    bool is_needed = is_main_thread() && this_program() == KERNEL && holds_the_gil();
    return is_needed ? PYTHON(void *, PyEval_SaveThread, void)() : NULL;
}

void python_resume(void *paused) {
    if (paused) PYTHON(void, PyEval_RestoreThread, void *)(paused);
}

void python_interrupt_thread(void) {
    void **interrupt = is_main_thread() || !own_state() ? NULL : find("PyExc_KeyboardInterrupt");
    if (!interrupt) return;
    int before = PYTHON(int, PyGILState_Ensure, void)();
    PYTHON(int, PyThreadState_SetAsyncExc, unsigned long, void *)(pthread_self(), *interrupt);
    PYTHON(void, PyGILState_Release, int)(before);
}
