/* How the guard calls CUDA's driver, and how it stands in for the driver's own calls. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define EXPORT __attribute__((visibility("default")))
#define MIB ((uint64_t)1 << 20)
#define MS 1000000ull

typedef int CUresult;
typedef uint64_t CUdeviceptr;
typedef void *CUcontext, *CUstream, *CUevent, *CUmemoryPool;

enum { CUDA_SUCCESS = 0, CUDA_OUT_OF_MEMORY = 2, CUDA_NOT_FOUND = 500, CUDA_NOT_READY = 600 };

/* What a null stream means to a call whose name ends in _ptsz. */
#define PER_THREAD(stream) ((stream) ? (stream) : (CUstream)2)

/* How both CUmemPoolProps and CUmemAllocationProp begin. */
struct properties {
    int type, handle_types, location_type;
};

static inline bool is_on_host(const struct properties *properties) {
    enum { HOST = 2, HOST_NUMA_CURRENT = 4 };
    return properties->location_type >= HOST && properties->location_type <= HOST_NUMA_CURRENT;
}

struct entry {
    const char *name;
    void *wrapper;
    void *_Atomic real;
};

/* The driver's own function, or NULL if no driver is loaded or this one is too old to have it. */
void *find_in_driver(struct entry *entry);

/* A lookup takes the loader's lock, which a library's constructor may hold while it waits for one of ours. */
void find_all_in_driver(void);

static inline void *real_of(struct entry *entry) {
    void *real = atomic_load_explicit(&entry->real, memory_order_acquire);
    return __builtin_expect(real != NULL, 1) ? real : find_in_driver(entry);
}

/* Lets this file CALL a function of the driver. */
#define IMPORT(name, ...)                                   \
    typedef CUresult (*name##_type)(__VA_ARGS__);           \
    static struct entry name##_entry = {#name, NULL, NULL}; \
    __attribute__((used, retain, section("imports"))) static struct entry *name##_import = &name##_entry

/* Defines the function that programs get in place of the driver's, however they look for it. */
#define HOOK(name, ...)                                                                               \
    typedef CUresult (*name##_type)(__VA_ARGS__);                                                     \
    EXPORT CUresult name(__VA_ARGS__);                                                                \
    static struct entry name##_entry = {#name, (void *)name, NULL};                                   \
    __attribute__((used, retain, section("hooks"))) static struct entry *name##_hook = &name##_entry; \
    EXPORT CUresult name(__VA_ARGS__)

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
