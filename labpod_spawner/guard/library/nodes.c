#include "nodes.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static void drop_descriptors(void) {
    DIR *folder = opendir("/proc/self/fd");
    if (!folder) return;
    int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
    for (struct dirent *each; (each = readdir(folder));) {
        char path[PATH_MAX] = {0};
        struct stat file;
        if (fstatat(dirfd(folder), each->d_name, &file, 0) == 0 && S_ISCHR(file.st_mode) &&
            readlinkat(dirfd(folder), each->d_name, path, sizeof path - 1) > 0 && strstr(path, "/nvidia"))
            dup3(nothing, atoi(each->d_name), O_CLOEXEC);
    }
    close(nothing);
    closedir(folder);
}

static void drop_mappings(void) {
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!maps) return;
    for (char line[PATH_MAX + 128]; fgets(line, sizeof line, maps);) {
        if (!strstr(line, " /dev/nvidia")) continue;
        char *after;
        size_t start = strtoul(line, &after, 16), end = strtoul(after + 1, NULL, 16);
        mmap((void *)start, end - start, PROT_READ | PROT_WRITE, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1,
             0);
    }
    fclose(maps);
}

void drop_nodes(void) {
    drop_descriptors();
    drop_mappings();
}
