#include "hook_nvml.h"

#include <pthread.h>
#include <string.h>

#include "exports.h"
#include "gate.h"
#include "host.h"
#include "loader.h"
#include "nvml_answers.h"
#include "nvml_session.h"
#include "program.h"

/* NVML has some 400 functions. Each that is looked up gets the next stub, and all stubs go to call_nvml. */
#define STUBS 768
#define STUB_BYTES 16
#define MOST_HANDLES 128
#define TEXT_OF(number) #number
#define REPEAT(count, code) ".rept " TEXT_OF(count) "\n .balign 16\n" code "\n .endr\n"

#if defined(__x86_64__)
IN_ASSEMBLY(
    nvml_stubs, REPEAT(STUBS, "1: endbr64; lea 1b(%rip), %r11; jmp 2f") //
    "2: push 16(%rsp); push 16(%rsp); push %r9; push %r8; push %rcx; push %rdx; push %rsi; push %rdi\n"
    "mov %r11, %rdi; mov %rsp, %rsi; push %rax; call call_nvml; add $72, %rsp; ret");
#elif defined(__aarch64__)
IN_ASSEMBLY(nvml_stubs, REPEAT(STUBS, "adr x17, .\n b 2f") //
            "2: stp x29, x30, [sp, #-80]!\n stp x0, x1, [sp, #16]\n stp x2, x3, [sp, #32]\n"
            "stp x4, x5, [sp, #48]\n stp x6, x7, [sp, #64]\n"
            "mov x0, x17\n add x1, sp, #16\n bl call_nvml\n ldp x29, x30, [sp], #80\n ret");
#endif
extern char nvml_stubs[] __attribute__((visibility("hidden")));

typedef int (*any_function)(uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t);

static struct function {
    char name[88];
    void *_Atomic real;
} functions[STUBS];

/* A card's handle that the program was given. It stands for whichever card has that index now. */
static struct handle {
    uint64_t given;
    unsigned index;
    uint64_t session; /* 0 for one that we made up. */
} handles[MOST_HANDLES];

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void forget_lock(void) { pthread_mutex_init(&lock, NULL); }

static struct handle *place_for(uint64_t given) {
    struct handle *each = handles;
    while (each < handles + MOST_HANDLES - 1 && each->given && each->given != given) each++;
    return each;
}

static void remember(struct handle handle) {
    pthread_mutex_lock(&lock);
    *place_for(handle.given) = handle;
    pthread_mutex_unlock(&lock);
}

static bool recall(uint64_t given, struct handle *handle) {
    pthread_mutex_lock(&lock);
    *handle = *place_for(given);
    pthread_mutex_unlock(&lock);
    return given && handle->given == given;
}

static uint64_t handle_at(unsigned index) {
    uint64_t handle;
    int (*get)(unsigned, uint64_t *) = find_in_nvml("nvmlDeviceGetHandleByIndex_v2");
    return get && get(index, &handle) == NVML_SUCCESS ? handle : 0;
}

/* A slice's handle has an index too, but not among the cards. */
static void remember_card(uint64_t handle, struct session session) {
    for (unsigned index = 0; index < session.cards; index++)
        if (handle_at(index) == handle) remember((struct handle){handle, index, session.number});
}

/* Makes a handle of an earlier session one of this. False if no card has its index now. */
static bool renew(uint64_t *handle, struct session session, unsigned *index) {
    struct handle card;
    if (!recall(*handle, &card) || (session.is_open && card.session == session.number)) return true;
    *index = card.index;
    return card.index < session.cards && (*handle = handle_at(card.index));
}

static int answer(const struct function *function, uint64_t *with, struct session session) {
    const char *name = function->name;
    unsigned index = with[0];
    if (session.is_used && !session.cards) {
        if (is_named(name, "nvmlDeviceGetCount") && with[0]) {
            *(unsigned *)with[0] = absent_count();
            return NVML_SUCCESS;
        }
        if (is_named(name, "nvmlDeviceGetHandleByIndex") && with[1] && index < absent_count()) {
            /* Any address of ours will do, since NVML never gets it. */
            remember((struct handle){*(uint64_t *)with[1] = (uint64_t)&functions[index], index, 0});
            return NVML_SUCCESS;
        }
    }
    if (session.is_used) {
        if (!renew(&with[0], session, &index)) return answer_for_absent(name, index, with);
        /* A few questions are about two cards. */
        bool takes_two = strstr(name, "P2P") || strstr(name, "CommonAncestor") || strstr(name, "SameBoard");
        if (!session.is_open || (takes_two && !renew(&with[1], session, &index))) return NVML_NOT_SUPPORTED;
    }
    any_function real = (any_function)function->real;
    int result = real(with[0], with[1], with[2], with[3], with[4], with[5], with[6], with[7]);
    if (result != NVML_SUCCESS) return result;
    if (strstr(name, "GetHandleBy")) remember_card(*(uint64_t *)with[1], session);
    if (is_named(name, "nvmlDeviceGetMemoryInfo")) adjust_memory(name, (void *)with[1]);
    if (is_named(name, "nvmlEventSetCreate")) session_keep();
    return result;
}

/* A framework such as vLLM chooses its kernels by this before it starts CUDA, and only the card can tell. It
   asks once, so that no loop can keep a GPU so. */
static void ask_if_needed(const char *name) {
    static _Atomic bool has_had_one;
    const struct turn *host = host_turn();
    if (!is_named(name, "nvmlDeviceGetCudaComputeCapability") || !host->promised_devices || has_had_one)
        return;
    enum program program = this_program();
    if ((program == ANY_PROGRAM || program == KERNEL) && has_cuda_runtime()) has_had_one = ask_for_gpu();
}

__attribute__((used)) int call_nvml(const char *stub, uint64_t arguments[NVML_ARGUMENTS]) {
    const struct function *function = &functions[(stub - nvml_stubs) / STUB_BYTES];
    const char *name = function->name;
    if (is_named(name, "nvmlInit") || is_named(name, "nvmlInitWithFlags"))
        return session_init(function->real, arguments[0]);
    if (is_named(name, "nvmlShutdown")) return session_shutdown(function->real);
    ask_if_needed(name);
    int result = answer(function, arguments, session_enter());
    session_leave();
    return result;
}

void *wrap_nvml(const char *name, void *real) {
    /* The one that returns a text needs no initialisation. NVML's own look-ups get NVML itself. */
    if (!real || is_named(name, "nvmlErrorString") || is_inside_nvml() ||
        strlen(name) >= sizeof functions->name || !is_in_library(real, NVML_NAME) || !host_turn())
        return real;
    pthread_mutex_lock(&lock);
    if (!*functions->name) pthread_atfork(NULL, NULL, forget_lock);
    int index = 0;
    while (index < STUBS && *functions[index].name && strcmp(functions[index].name, name) != 0) index++;
    if (index < STUBS) {
        if (!*functions[index].name) strcpy(functions[index].name, name);
        functions[index].real = real;
    }
    pthread_mutex_unlock(&lock);
    return index < STUBS ? nvml_stubs + index * STUB_BYTES : real;
}
