/* Linking finds our exports first. This file covers the other two ways to the driver: dlsym and
 * cuGetProcAddress. */
#include <dlfcn.h>
#include <string.h>

#include "driver.h"
#include "hook_nvml.h"

/* Sanitizers call dlsym before they are ready to check anything. */
#define UNCHECKED __attribute__((no_sanitize("address", "thread", "undefined")))

typedef void *(*dlsym_type)(void *, const char *);

extern struct entry *__start_hooks[] __attribute__((visibility("hidden")));
extern struct entry *__stop_hooks[] __attribute__((visibility("hidden")));

extern struct entry *__start_imports[] __attribute__((visibility("hidden")));
extern struct entry *__stop_imports[] __attribute__((visibility("hidden")));

#if defined(__x86_64__)
#define FIRST_GLIBC "GLIBC_2.2.5"
#define TRAMPOLINE                               \
    "endbr64; push %rdi; push %rsi; push %rax\n" \
    "call choose_dlsym\n"                        \
    "pop %rsi; pop %rsi; pop %rdi; jmp *%rax\n"
#elif defined(__aarch64__)
#define FIRST_GLIBC "GLIBC_2.17"
#define TRAMPOLINE                                        \
    "stp x29, x30, [sp, #-32]!\n stp x0, x1, [sp, #16]\n" \
    "bl choose_dlsym\n mov x16, x0\n"                     \
    "ldp x0, x1, [sp, #16]\n ldp x29, x30, [sp], #32\n br x16\n"
#endif

/* glibc's dlsym searches from wherever its return address points, so ours must jump to it and never call it.
 */
__asm__(".pushsection .text\n .balign 16\n .globl dlsym\n .type dlsym, %function\n dlsym:\n" TRAMPOLINE
        ".size dlsym, . - dlsym\n .popsection");

UNCHECKED static dlsym_type real_dlsym(void) {
    static void *cached;
    void *found = __atomic_load_n(&cached, __ATOMIC_RELAXED);
    if (!found) __atomic_store_n(&cached, found = dlvsym(RTLD_NEXT, "dlsym", FIRST_GLIBC), __ATOMIC_RELAXED);
    return (dlsym_type)found;
}

void *find_in_driver(struct entry *entry) {
    /* Never closed, so the addresses that we keep stay valid. */
    static void *_Atomic driver;
    if (!driver) driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    void *real = driver ? real_dlsym()(driver, entry->name) : NULL;
    if (real) entry->real = real;
    else dlerror(); /* The program did not cause this error, and must not find it. */
    return real;
}

void find_all_in_driver(void) {
    for (struct entry **each = __start_hooks; each < __stop_hooks; each++) real_of(*each);
    for (struct entry **each = __start_imports; each < __stop_imports; each++) real_of(*each);
}

static struct entry *hook_named(const char *name) {
    for (struct entry **hook = __start_hooks; hook < __stop_hooks; hook++)
        if (strcmp((*hook)->name, name) == 0) return *hook;
    return NULL;
}

static void *look_up_hooked(void *handle, const char *name) {
    struct entry *hook = hook_named(name);
    void *real = real_of(hook);
    void *found = handle == RTLD_NEXT ? hook->wrapper : real_dlsym()(handle, name);
    if (real) return found == real ? hook->wrapper : found;
    /* With no driver behind it, our export must not make the program think that there is one. */
    void *volatile beyond = found == hook->wrapper ? real_dlsym()(RTLD_NEXT, name) : found;
    return beyond;
}

static void *look_up_in_nvml(void *handle, const char *name) {
    return wrap_nvml(name, real_dlsym()(handle, name));
}

UNCHECKED __attribute__((used)) dlsym_type choose_dlsym(void *handle, const char *name) {
    bool like_nvml = name && name[0] == 'n' && name[1] == 'v' && name[2] == 'm' && name[3] == 'l';
    if (like_nvml && handle != RTLD_NEXT && handle != RTLD_DEFAULT) return look_up_in_nvml;
    bool like_cuda = name && name[0] == 'c' && name[1] == 'u' && name[2] >= 'A' && name[2] <= 'Z';
    return like_cuda && hook_named(name) ? look_up_hooked : real_dlsym();
}

/* One name has several functions, by version and default stream. Only the address tells which was given. */
static CUresult swap_in_wrapper(CUresult result, void **address) {
    if (result != CUDA_SUCCESS || !address || !*address) return result;
    for (struct entry **hook = __start_hooks; hook < __stop_hooks; hook++) {
        if (real_of(*hook) != *address) continue;
        *address = (*hook)->wrapper;
        break;
    }
    return result;
}

HOOK(cuGetProcAddress, const char *name, void **address, int version, uint64_t flags) {
    return swap_in_wrapper(CALL(cuGetProcAddress, name, address, version, flags), address);
}

HOOK(cuGetProcAddress_v2, const char *name, void **address, int version, uint64_t flags, int *status) {
    return swap_in_wrapper(CALL(cuGetProcAddress_v2, name, address, version, flags, status), address);
}
