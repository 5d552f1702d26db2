#include "host.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

static char folder[PATH_MAX];
static const struct turn *_Atomic mapped_turn;

static void find_folder(void) {
    Dl_info library;
    if (dladdr(folder, &library) && realpath(library.dli_fname, folder)) *strrchr(folder, '/') = '\0';
}

const char *guard_folder(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_folder);
    return folder;
}

int open_file(const char *name, int flags) {
    char path[PATH_MAX + 80];
    snprintf(path, sizeof path, "%s/%s", guard_folder(), name);
    return open(path, flags | O_CLOEXEC);
}

void *map_file(int descriptor, size_t size, int protection) {
    struct stat file;
    if (fstat(descriptor, &file) != 0 || (size_t)file.st_size < size) return NULL;
    void *mapped = mmap(NULL, size, protection, MAP_SHARED, descriptor, 0);
    return mapped == MAP_FAILED ? NULL : mapped;
}

const struct turn *host_turn(void) {
    if (mapped_turn) return mapped_turn;
    int descriptor = open_file("turn", O_RDONLY);
    if (descriptor < 0) return NULL;
    struct turn *mapped = map_file(descriptor, sizeof *mapped, PROT_READ);
    close(descriptor);
    if (mapped && mapped->format == FILES_FORMAT) mapped_turn = mapped;
    else if (mapped) munmap(mapped, sizeof *mapped);
    return mapped_turn;
}

bool lock_byte(int descriptor, int command, short type, uint64_t byte) {
    struct flock lock = {.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
    int result;
    do result = fcntl(descriptor, command, &lock);
    while (result != 0 && errno == EINTR);
    return result == 0;
}

/* A mapping keeps the file open, and so its lock. Unlike a descriptor, a program never closes it. */
void *mark(enum mark_kind kind, uint64_t number) {
    int descriptor = open_file("turn", O_RDONLY);
    if (descriptor < 0) return NULL;
    bool locked = lock_byte(descriptor, LOCK_NOW, F_RDLCK, kind * MARK_RANGE + number % MARK_RANGE);
    void *marked = locked ? map_file(descriptor, 1, PROT_NONE) : NULL;
    if (marked) madvise(marked, 1, MADV_DONTFORK);
    close(descriptor);
    return marked;
}

void unmark(void **marked) {
    if (*marked) munmap(*marked, 1);
    *marked = NULL;
}

uint64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000ull + now.tv_nsec;
}

void sleep_ns(uint64_t length_ns) { nanosleep(&(struct timespec){0, length_ns}, NULL); }

bool start_thread(void *(*work)(void *), void *argument) {
    sigset_t all, before;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool started = pthread_create(&thread, NULL, work, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (started) pthread_detach(thread);
    return started;
}
