/* Works the guard hard, and fails unless every byte comes back.
     stress      threads that allocate, launch and make contexts at once
     stress N    N processes that do the same, each killed at a random moment */
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

typedef uint64_t handle;
int cuInit(unsigned), cuDevicePrimaryCtxRetain(handle *, int), cuCtxSetCurrent(handle),
    cuCtxSynchronize(void);
int cuCtxCreate_v2(handle *, unsigned, int), cuCtxDestroy_v2(handle), cuMemGetInfo_v2(size_t *, size_t *);
int cuMemAlloc_v2(handle *, size_t), cuMemAllocManaged(handle *, size_t, unsigned), cuMemFree_v2(handle);
int cuMemAllocAsync(handle *, size_t, handle), cuMemFreeAsync(handle, handle),
    cuStreamCreate(handle *, unsigned);
int cuMemPoolCreate(handle *, const int *), cuMemPoolDestroy(handle),
    cuMemAllocFromPoolAsync(handle *, size_t, handle, handle);
int cuMemCreate(handle *, size_t, const int *, uint64_t), cuMemRelease(handle), cuMemUnmap(handle, size_t);
int cuMemAddressReserve(handle *, size_t, size_t, handle, uint64_t),
    cuMemMap(handle, size_t, size_t, handle, uint64_t);
int cuModuleLoadData(handle *, const void *), cuModuleGetFunction(handle *, handle, const char *);
int cuLaunchKernel(handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, handle,
                   void **, void **);

#define MIB ((size_t)1 << 20)
#define OUT_OF_MEMORY 2
#define WORKERS 4
#define HELD 300
#ifndef ROUNDS
#define ROUNDS 2000
#endif
#define MUST(call) (GOT(call) || (fprintf(stderr, "refused: %s\n", #call), exit(1), 0))
#define GOT(call) got(call, #call)

static const int on_device[32] = {1, 0, 1, 0};
static handle primary, kernel;
static _Atomic int refusals;

static int got(int result, const char *call) {
    if (result && result != OUT_OF_MEMORY) fprintf(stderr, "error %d: %s\n", result, call), exit(1);
    refusals += result != 0;
    return !result;
}

static void start(void) {
    handle module;
    MUST(cuInit(0));
    while (!GOT(cuDevicePrimaryCtxRetain(&primary, 0))) usleep(100);
    MUST(cuCtxSetCurrent(primary));
    MUST(cuModuleLoadData(&module, "any"));
    MUST(cuModuleGetFunction(&kernel, module, "spin"));
}

static void launch(handle stream) {
    uint64_t length_ns = 20000;
    MUST(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&length_ns}, NULL));
}

static void *churn(void *seed_and_rounds) {
    unsigned seed = ((unsigned *)seed_and_rounds)[0], rounds = ((unsigned *)seed_and_rounds)[1];
    handle stream, held[HELD] = {0}, first, second;
    MUST(cuCtxSetCurrent(primary));
    MUST(cuStreamCreate(&stream, 1));
    while (rounds--) {
        size_t size = 2 * MIB << rand_r(&seed) % 11;
        handle *kept = &held[rand_r(&seed) % HELD];
        switch (rand_r(&seed) % 8) {
        case 0:
        case 1:
            MUST(cuMemFree_v2(*kept));
            if (!GOT(cuMemAlloc_v2(kept, size / 256 + 1))) *kept = 0;
            break;
        case 2:
            if (GOT(cuMemAllocManaged(&first, size, 1))) MUST(cuMemFree_v2(first));
            break;
        case 3:
            if (GOT(cuMemAllocAsync(&first, size, stream))) MUST(cuMemFreeAsync(first, stream));
            break;
        case 4:
            MUST(cuMemPoolCreate(&first, on_device));
            if (!GOT(cuMemAllocFromPoolAsync(&second, size, first, stream))) second = 0;
            MUST(cuMemPoolDestroy(first));
            MUST(cuMemFree_v2(second));
            break;
        case 5:
            if (!GOT(cuMemCreate(&first, size, on_device, 0))) break;
            MUST(cuMemAddressReserve(&second, size, 0, 0, 0));
            MUST(cuMemMap(second, size, 0, first, 0));
            MUST(cuMemRelease(first));
            MUST(cuMemUnmap(second, size));
            break;
        case 6:
            if (!GOT(cuCtxCreate_v2(&first, 0, 0))) break;
            GOT(cuMemAlloc_v2(&second, size));
            launch(0);
            MUST(cuCtxDestroy_v2(first));
            break;
        default: launch(stream);
        }
    }
    for (int index = 0; index < HELD; index++) MUST(cuMemFree_v2(held[index]));
    return NULL;
}

static void run_threads(void) {
    pthread_t threads[WORKERS];
    unsigned plans[WORKERS][2];
    /* With half the cap taken, the largest size is refused however the threads interleave. */
    handle ballast;
    MUST(cuMemAlloc_v2(&ballast, 2048 * MIB));
    for (int index = 0; index < WORKERS; index++) {
        plans[index][0] = index, plans[index][1] = ROUNDS;
        pthread_create(&threads[index], NULL, churn, plans[index]);
    }
    for (int index = 0; index < WORKERS; index++) pthread_join(threads[index], NULL);
    MUST(cuMemFree_v2(ballast));
    if (!refusals) fputs("nothing was refused, so the cap was never reached\n", stderr), exit(1);
}

static void run_kills(int count) {
    pid_t workers[WORKERS] = {0};
    unsigned seed = 1;
    for (int started = 0; started < count + WORKERS; started++) {
        pid_t *worker = &workers[started % WORKERS];
        int status;
        usleep(rand_r(&seed) % 1000);
        if (*worker && (kill(*worker, SIGKILL) || waitpid(*worker, &status, 0) < 0 || !WIFSIGNALED(status) ||
                        WTERMSIG(status) != SIGKILL))
            exit(1);
        if (started < count && (*worker = fork()) == 0) {
            start();
            churn((unsigned[]){started, -1});
        }
    }
}

int main(int count, char **arguments) {
    if (count > 1) run_kills(atoi(arguments[1]));
    start();
    if (count == 1) run_threads();
    size_t free_bytes, total_bytes;
    int (*looked_up)(size_t *, size_t *) = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuMemGetInfo_v2");
    MUST(cuCtxSynchronize());
    MUST(looked_up(&free_bytes, &total_bytes));
    printf("%zu of %zu bytes are taken\n", total_bytes - free_bytes, total_bytes);
}
