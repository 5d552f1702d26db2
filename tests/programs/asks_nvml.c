/* Finds NVML as monitors do, and prints the first card's name. */
#include <dlfcn.h>
#include <stdio.h>

int main(void) {
    void *nvml = dlopen("libnvidia-ml.so.1", RTLD_NOW), *card;
    int (*init)(void) = dlsym(nvml, "nvmlInit_v2");
    int (*get_card)(unsigned, void **) = dlsym(nvml, "nvmlDeviceGetHandleByIndex_v2");
    int (*get_name)(void *, char *, unsigned) = dlsym(nvml, "nvmlDeviceGetName");
    char name[96];
    return init() ?: get_card(0, &card) ?: get_name(card, name, sizeof name) ?: puts(name) < 0;
}
