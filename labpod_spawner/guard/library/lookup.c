/* The three ways to the driver: linking, dlsym and cuGetProcAddress. Each gives a program what it would get
   with no guard, except that a function of the driver comes with our hook around it. */
#include <dlfcn.h>
#include <string.h>

#include "deep_binding.h"
#include "driver.h"
#include "hook_nvml.h"
#include "loader.h"
#include "program.h"

extern struct entry *__start_hooks[] __attribute__((visibility("hidden")));
extern struct entry *__stop_hooks[] __attribute__((visibility("hidden")));

extern struct entry *__start_imports[] __attribute__((visibility("hidden")));
extern struct entry *__stop_imports[] __attribute__((visibility("hidden")));

/* glibc's dlsym and dlopen search from wherever their return address points, so ours jump to them.
   No hooked call takes a floating-point argument, so route_first_call saves only the other registers. */
#if defined(__x86_64__)
#define JUMP_TO_CHOSEN(name)                                 \
    IN_ASSEMBLY(name,                                        \
                "endbr64; push %rdi; push %rsi; push %rax\n" \
                "call choose_" #name                         \
                "\n"                                         \
                "pop %rsi; pop %rsi; pop %rdi; jmp *%rax")
IN_ASSEMBLY(route_first_call,
            "endbr64; push %rdi; push %rsi; push %rdx; push %rcx; push %r8; push %r9; push %rax\n"
            "mov %r11, %rdi; mov 56(%rsp), %rsi; call choose_route\n"
            "pop %r9; pop %r9; pop %r8; pop %rcx; pop %rdx; pop %rsi; pop %rdi; jmp *%rax");
#elif defined(__aarch64__)
#define JUMP_TO_CHOSEN(name)                                          \
    IN_ASSEMBLY(name,                                                 \
                "stp x29, x30, [sp, #-32]!\n stp x0, x1, [sp, #16]\n" \
                "bl choose_" #name                                    \
                "\n mov x16, x0\n"                                    \
                "ldp x0, x1, [sp, #16]\n ldp x29, x30, [sp], #32\n br x16")
IN_ASSEMBLY(route_first_call,
            "stp x29, x30, [sp, #-80]!\n stp x0, x1, [sp, #16]\n stp x2, x3, [sp, #32]\n"
            "stp x4, x5, [sp, #48]\n stp x6, x7, [sp, #64]\n"
            "mov x0, x17\n mov x1, x30\n bl choose_route\n mov x16, x0\n"
            "ldp x6, x7, [sp, #64]\n ldp x4, x5, [sp, #48]\n"
            "ldp x2, x3, [sp, #32]\n ldp x0, x1, [sp, #16]\n ldp x29, x30, [sp], #80\n br x16");
#endif
JUMP_TO_CHOSEN(dlsym);
JUMP_TO_CHOSEN(dlopen);
__asm__(".hidden route_first_call");

/* An address in the driver that the hooks call. */
static void *_Atomic in_driver;
static _Atomic bool kept;

void keep_driver(void) {
    if (kept) return;
    open_library_at(in_driver);
    kept = true;
}

void step_aside(void) {
    keep_driver();
    for (struct entry **hook = __start_hooks; hook < __stop_hooks; hook++)
        if (real_of(*hook)) (*hook)->target = real_of(*hook);
}

/* A program may try several drivers, and unload each that fails. So until one works, we follow its last. */
static void follow_driver(void *address) {
    void *driver = open_library_at(address);
    if (!driver) return;
    for (struct entry **each = __start_hooks; each < __stop_hooks; each++)
        (*each)->real = real_dlsym()(driver, (*each)->name);
    for (struct entry **each = __start_imports; each < __stop_imports; each++)
        (*each)->real = real_dlsym()(driver, (*each)->name);
    in_driver = address;
    dlclose(driver);
    dlerror(); /* The program did not cause an error, and must not find one. */
}

/* Anything else of the same name, such as TensorFlow's stub, gets our hook when it looks for the driver. */
static void *wrapped(struct entry *hook, void *found) {
    if (!kept && is_in_library(found, DRIVER_NAME)) follow_driver(found);
    return found && found == real_of(hook) ? hook->wrapper : found;
}

static CUresult no_such_function(void) { return CUDA_NOT_FOUND; }

__attribute__((used)) void *choose_route(struct entry *hook, const void *caller) {
    void *found = find_behind_export(hook->name, caller);
    if (!found && strcmp(hook->name, "cuInit") == 0) {
        /* The program's other weak references to the driver are null, so it must not go on. */
        say("This program finds CUDA by a weak reference, which does not work in a workspace on demand.");
        dlerror();
        return no_such_function;
    }
    /* A weak reference, which is null with no guard. Our export has promised a driver, so we look for one. */
    void *driver = found ? NULL : dlopen(DRIVER_NAME, RTLD_LAZY);
    if (driver) found = real_dlsym()(driver, hook->name);
    dlerror();
    if (!found) return no_such_function;
    open_library_at(found); /* Never closed, so the route stays valid. */
    void *route = wrapped(hook, found);
    if (route == hook->wrapper) keep_driver();
    return hook->route = route;
}

static struct entry *hook_named(const char *name) {
    for (struct entry **hook = __start_hooks; hook < __stop_hooks; hook++)
        if (strcmp((*hook)->name, name) == 0) return *hook;
    return NULL;
}

static void *look_up_hooked(void *handle, const char *name) {
    return wrapped(hook_named(name), find_without_guard(handle, name, __builtin_return_address(0)));
}

static void *look_up_in_nvml(void *handle, const char *name) {
    return wrap_nvml(name, find_without_guard(handle, name, __builtin_return_address(0)));
}

UNCHECKED __attribute__((used)) dlsym_type choose_dlsym(void *handle, const char *name) {
    rebind_last_opened();
    bool like_nvml = name && name[0] == 'n' && name[1] == 'v' && name[2] == 'm' && name[3] == 'l';
    if (like_nvml && handle != RTLD_NEXT) return look_up_in_nvml;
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
