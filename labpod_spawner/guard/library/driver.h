/* How the guard calls CUDA's driver, and how it stands in for the driver's own calls. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "exports.h"

#define MIB ((uint64_t)1 << 20)
#define MS 1000000ull

typedef int CUresult;
typedef uint64_t CUdeviceptr;
typedef void *CUcontext, *CUstream, *CUevent, *CUmemoryPool;

enum {
    CUDA_SUCCESS = 0,
    CUDA_OUT_OF_MEMORY = 2,
    CUDA_NO_DEVICE = 100,
    CUDA_NOT_FOUND = 500,
    CUDA_NOT_READY = 600
};

/* What a null stream means to a call whose name ends in _ptsz. */
#define PER_THREAD(stream) ((stream) ? (stream) : (CUstream)2)

/* How both CUmemPoolProps and CUmemAllocationProp begin. */
struct properties {
    int type, handle_types, location_type;
};

#define ALLOCATION_MANAGED 2

/* Managed memory only prefers its location, and moves to the card that uses it. */
static inline bool is_on_host(const struct properties *properties) {
    enum { HOST = 2, HOST_NUMA_CURRENT = 4 };
    return properties->type != ALLOCATION_MANAGED && properties->location_type >= HOST &&
           properties->location_type <= HOST_NUMA_CURRENT;
}

/* One function of the driver. exports.h relies on the places of the first two fields. */
struct entry {
    /* Where our export of this name jumps. */
    void *_Atomic route;
    /* Where its switch jumps: to the hook, or after `step_aside` to the driver. */
    void *_Atomic target;
    const char *name;
    /* What a program gets in place of the driver's function. */
    void *wrapper;
    /* NULL until the program has found a driver, and if that one is too old to have it. */
    void *_Atomic real;
};

static inline void *real_of(struct entry *entry) {
    return atomic_load_explicit(&entry->real, memory_order_acquire);
}

/* From here on the driver stays loaded, and no other takes its place. The first call takes the loader's lock,
   which a library's constructor may hold while it waits for one of ours. */
void keep_driver(void);
/* From here on, all calls but launches go straight to the driver. */
void step_aside(void);

/* Lets this file CALL a function of the driver. */
#define IMPORT(function, ...)                                                                  \
    typedef CUresult (*function##_type)(__VA_ARGS__);                                          \
    static struct entry function##_entry = {.name = #function};                                \
    __attribute__((used, retain, section("imports"))) static struct entry *function##_import = \
        &function##_entry

#define HOOK_BEHIND(wrapper, name, ...)                                                                 \
    typedef CUresult (*name##_type)(__VA_ARGS__);                                                       \
    static CUresult name##_body(__VA_ARGS__);                                                           \
    struct entry name##_entry = {(void *)route_first_call, (void *)name##_body, #name, (void *)wrapper, \
                                 NULL};                                                                 \
    __attribute__((used, retain, section("hooks"))) static struct entry *name##_hook = &name##_entry;   \
    static CUresult name##_body(__VA_ARGS__)

/* Defines the function that programs get from dlsym and cuGetProcAddress in place of the driver's. */
#define UNEXPORTED_HOOK(name, ...)                                  \
    DEFINE_SWITCH(name);                                            \
    __attribute__((visibility("hidden"))) void name##_switch(void); \
    HOOK_BEHIND(name##_switch, name, __VA_ARGS__)

/* Programs that link to the driver get this one too. */
#define HOOK(name, ...)  \
    DEFINE_EXPORT(name); \
    UNEXPORTED_HOOK(name, __VA_ARGS__)

/* A launch saves the switch's jump. */
#define LAUNCH_HOOK(name, ...) \
    DEFINE_EXPORT(name);       \
    HOOK_BEHIND(name##_body, name, __VA_ARGS__)

#define CALL(name, ...)                                          \
    ({                                                           \
        name##_type real_ = (name##_type)real_of(&name##_entry); \
        real_ ? real_(__VA_ARGS__) : CUDA_NOT_FOUND;             \
    })

/* Until the block ends, this thread's calls cannot spoil a stream capture in any thread. */
#define RELAX_CAPTURE \
    __attribute__((cleanup(restore_capture_mode), unused)) int capture_mode_ = relax_capture()

int relax_capture(void);
void restore_capture_mode(int *mode);
/* Also true where the driver will not say. Nothing of ours may go into such a stream. */
bool is_capturing(CUstream stream);
CUcontext current_context(void);
int current_device(void);

static inline uint64_t saturating_product(uint64_t first, uint64_t second) {
    uint64_t product;
    return __builtin_mul_overflow(first, second, &product) ? UINT64_MAX : product;
}

static inline uint64_t round_up(uint64_t size, uint64_t unit) {
    return saturating_product(size / unit + (size % unit != 0), unit);
}
