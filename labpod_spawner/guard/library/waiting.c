#include "waiting.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "driver.h"
#include "host.h"
#include "program.h"
#include "python.h"

#define UNANSWERED_NS (5000 * MS)
/* Most waits are over within this, and are looked at closely. */
#define SHORT_WAIT_NS (1000 * MS)
#define WORDS_BYTES sizeof((struct text *)0)->words

static const int ENDING_SIGNALS[] = {SIGINT, SIGTERM};
static struct sigaction programs_actions[2];
static _Atomic int ended_by;

static void on_signal(int number, siginfo_t *information, void *context) {
    const struct sigaction *action = &programs_actions[number == SIGTERM];
    ended_by = number;
    if (action->sa_flags & SA_SIGINFO) action->sa_sigaction(number, information, context);
    else action->sa_handler(number);
}

/* A signal can go to any thread, so we stand before the program's handler. With none, it ends the process. */
static void watch_signals(void) {
    ended_by = 0;
    for (int index = 0; index < 2; index++) {
        struct sigaction action;
        sigaction(ENDING_SIGNALS[index], NULL, &action);
        if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN || action.sa_sigaction == on_signal)
            continue;
        programs_actions[index] = action;
        action.sa_sigaction = on_signal;
        action.sa_flags |= SA_SIGINFO;
        sigaction(ENDING_SIGNALS[index], &action, NULL);
    }
}

static void restore_signals(void) {
    for (int index = 0; index < 2; index++) {
        struct sigaction action;
        sigaction(ENDING_SIGNALS[index], NULL, &action);
        if (action.sa_sigaction == on_signal)
            sigaction(ENDING_SIGNALS[index], &programs_actions[index], NULL);
    }
}

/* With no service to hear it, the mark is found when one starts. */
static void ring_bell(void) {
    int bell = open_file("bell", O_WRONLY | O_NONBLOCK);
    if (bell < 0) return;
    __attribute__((unused)) ssize_t written = write(bell, "", 1);
    close(bell);
}

/* Copies the words, if the host has written them since `seen`. */
static bool is_new(const struct text *text, uint64_t *seen, char *words) {
    uint64_t number = text->number;
    if (number == *seen || number % 2) return false;
    memcpy(words, text->words, WORDS_BYTES);
    atomic_thread_fence(memory_order_acquire);
    if (text->number != number) return false;
    *seen = number;
    return true;
}

bool wait_for_gpu(bool (*passes)(void)) {
    const struct turn *host = host_turn();
    uint64_t news = host->news.number, refusal = host->refusal.number & ~1ull, began = now_ns();
    char words[WORDS_BYTES], said[WORDS_BYTES] = "";
    void *paused = NULL;
    bool passed = false;
    watch_signals();
    /* The number tells the host whether this wait began after its last refusal. */
    void *waits = mark(WAITS, refusal / 2);
    ring_bell();
    while (!ended_by && !(passed = passes())) {
        if (is_new(&host->refusal, &refusal, words)) {
            say(words);
            break;
        }
        uint64_t waited_ns = now_ns() - began;
        bool has_words = is_new(&host->news, &news, words) && strcmp(words, said) != 0;
        if (!has_words && (has_words = !*said && waited_ns > UNANSWERED_NS))
            strcpy(words,
                   "Asked for a GPU, and the hub's service has not answered yet. Still waiting. "
                   "If this lasts, tell your admin.");
        if (has_words) {
            say(strcpy(said, words));
            paused = paused ?: python_pause();
        }
        sleep_ns(waited_ns < SHORT_WAIT_NS ? MS : 10 * MS);
    }
    unmark(&waits);
    restore_signals();
    if (passed && *said) say("The GPU is here.");
    if (!passed && ended_by) say("The wait for a GPU was interrupted.");
    python_resume(paused);
    if (!passed && ended_by == SIGINT) python_interrupt_thread();
    return passed;
}
