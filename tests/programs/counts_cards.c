/* Links to NVML, and prints how many cards it has. */
#include <stdio.h>

int nvmlInit_v2(void), nvmlDeviceGetCount_v2(unsigned *);

int main(void) {
    unsigned count = 0;
    return nvmlInit_v2() || nvmlDeviceGetCount_v2(&count) || printf("%u\n", count) < 0;
}
