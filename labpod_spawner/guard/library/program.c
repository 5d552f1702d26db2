#include "program.h"

#include <fcntl.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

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

/* A Python program is known by its script or its module. */
enum program this_program(void) {
    char words[1024] = {0};
    int descriptor = open("/proc/self/cmdline", O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return ANY_PROGRAM;
    ssize_t length = read(descriptor, words, sizeof words - 3);
    close(descriptor);
    const char *word = words;
    if (length > 0 && starts_with(basename(word), "python")) {
        for (word = after(word); *word == '-'; word = after(word))
            if (!strcmp(word, "-X") || !strcmp(word, "-W")) word = after(word);
    }
    for (size_t index = 0; index < sizeof KNOWN / sizeof *KNOWN; index++)
        if (strcmp(basename(word), KNOWN[index].name) == 0) return KNOWN[index].program;
    return ANY_PROGRAM;
}

static int is_cuda_runtime(struct dl_phdr_info *library, size_t size, void *unused) {
    (void)size, (void)unused;
    return starts_with(basename(library->dlpi_name), "libcudart");
}

bool has_cuda_runtime(void) { return dl_iterate_phdr(is_cuda_runtime, NULL); }

void say(const char *text) { dprintf(STDERR_FILENO, "labpod: %s\n", text); }
