#include "program.h"

#include <fcntl.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PROC_BYTES 1024

static const struct {
    char name[24];
    enum program program;
} KNOWN[] = {
    {"jupyterhub-singleuser", JUPYTER_SERVER},
    {"jupyterhub.singleuser", JUPYTER_SERVER},
    {"jupyter-labhub", JUPYTER_SERVER},
    {"jupyter-lab", JUPYTER_SERVER},
    {"jupyter-notebook", JUPYTER_SERVER},
    {"jupyter-server", JUPYTER_SERVER},
    {"jupyterlab", JUPYTER_SERVER},
    {"jupyter_server", JUPYTER_SERVER},
    {"ipykernel_launcher", KERNEL},
    {"ipykernel", KERNEL},
    {"nvitop", MONITOR},
    {"nvitop-exporter", MONITOR},
    {"nvidia-smi", STRICT_MONITOR},
    {"nvtop", STRICT_MONITOR},
    {"gpustat", STRICT_MONITOR},
};

static bool starts_with(const char *text, const char *start) { return !strncmp(text, start, strlen(start)); }

static const char *after(const char *word) { return word + strlen(word) + 1; }

/* `text` must be all zeros, and ends with a few still. */
static void read_proc(int pid, const char *name, char text[static PROC_BYTES]) {
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return;
    __attribute__((unused)) ssize_t length = read(descriptor, text, PROC_BYTES - 3);
    close(descriptor);
}

static int parent_of(int pid) {
    char status[PROC_BYTES] = {0};
    read_proc(pid, "status", status);
    const char *line = strstr(status, "\nPPid:");
    return line ? atoi(line + strlen("\nPPid:")) : 0;
}

/* A Python program is known by its script or its module. */
static enum program program_of(int pid) {
    char words[PROC_BYTES] = {0};
    read_proc(pid, "cmdline", words);
    const char *word = words;
    if (starts_with(basename(word), "python")) {
        for (word = after(word); *word == '-'; word = after(word))
            if (!strcmp(word, "-X") || !strcmp(word, "-W")) word = after(word);
    }
    for (size_t index = 0; index < sizeof KNOWN / sizeof *KNOWN; index++)
        if (strcmp(basename(word), KNOWN[index].name) == 0) return KNOWN[index].program;
    return ANY_PROGRAM;
}

/* nvitop asks CUDA for its devices in a grandchild. */
enum program this_program(void) {
    return program_of(parent_of(getppid())) == MONITOR ? MONITOR : program_of(getpid());
}

static int is_cuda_runtime(struct dl_phdr_info *library, size_t size, void *unused) {
    (void)size, (void)unused;
    return starts_with(basename(library->dlpi_name), "libcudart");
}

bool has_cuda_runtime(void) { return dl_iterate_phdr(is_cuda_runtime, NULL); }

void say(const char *text) { dprintf(STDERR_FILENO, "labpod: %s\n", text); }
