/* A program that never loads CUDA. It prints what it could notice of the guard. */
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <stdio.h>

#ifdef AS_LIBRARY
/* From here the next puts is libc's. From the guard, which is loaded earlier, it would be this one. */
int puts(const char *text) {
    int (*next)(const char *) = dlsym(RTLD_NEXT, "puts");
    return next == puts ? printf("RTLD_NEXT is broken\n") : next(text);
}
#else
static int entries(const char *path) {
    int count = 0;
    for (DIR *folder = opendir(path); readdir(folder);) count++;
    return count;
}

int main(void) {
    puts("RTLD_NEXT works");
    void *found = dlsym(RTLD_DEFAULT, "cuMemAlloc_v2");
    printf("CUDA %s, error %s\n", found ? "found" : "not found", dlerror() ? "set" : "not set");
    printf("%d files, ", entries("/proc/self/fd"));
    printf("%d threads\n", entries("/proc/self/task"));
}
#endif
