/* Only in the library of a workspace on demand, where a program that links to the driver must ask too.
   Elsewhere these stay unexported, since programs test a weak reference to learn of a driver. */
#include "../exports.h"
#include "../host.h"
#include "../loader.h"
#include "../nvml_session.h"
#include "../program.h"

#define NVML_FUNCTION_NOT_FOUND 13

DEFINE_EXPORT(cuInit);

/* The other calls of a program that links to NVML pass us by, so it cannot be shown a GPU that is to come.
   It must at least not take the CPU in silence. */
static int count_cards(const char *name, unsigned *count, const void *caller) {
    static _Atomic bool has_said;
    int (*real)(unsigned *) = find_behind_export(name, caller);
    int result = real ? real(count) : NVML_FUNCTION_NOT_FOUND;
    if (result == NVML_SUCCESS && !*count && !is_inside_nvml() && !atomic_exchange(&has_said, true))
        say("This program counts GPUs in a way that cannot ask for one on demand, and has found none. "
            "Run `labpod gpu take`, and then this program anew.");
    return result;
}

#define COUNT_EXPORT(name)                                             \
    __attribute__((visibility("default"))) int name(unsigned *count) { \
        return count_cards(#name, count, __builtin_return_address(0)); \
    }
COUNT_EXPORT(nvmlDeviceGetCount)
COUNT_EXPORT(nvmlDeviceGetCount_v2)
