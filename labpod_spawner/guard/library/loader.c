#include "loader.h"

#include <dlfcn.h>
#include <string.h>

#if defined(__x86_64__)
#define FIRST_GLIBC "GLIBC_2.2.5"
#elif defined(__aarch64__)
#define FIRST_GLIBC "GLIBC_2.17"
#endif

UNCHECKED dlsym_type real_dlsym(void) {
    static void *cached;
    void *found = __atomic_load_n(&cached, __ATOMIC_RELAXED);
    if (!found) __atomic_store_n(&cached, found = dlvsym(RTLD_NEXT, "dlsym", FIRST_GLIBC), __ATOMIC_RELAXED);
    return (dlsym_type)found;
}

/* glibc searches from where its return address points, and a tail call would move that out of the guard. */
static void *find(void *handle, const char *name) {
    void *volatile found = real_dlsym()(handle, name);
    return found;
}

static struct link_map *library_at(const void *address) {
    Dl_info unused;
    struct link_map *library = NULL;
    return address && dladdr1(address, &unused, (void **)&library, RTLD_DL_LINKMAP) ? library : NULL;
}

ElfW(Xword) value_of(const struct link_map *library, int tag) {
    for (const ElfW(Dyn) *each = library->l_ld; each && each->d_tag != DT_NULL; each++)
        if (each->d_tag == tag) return each->d_un.d_val;
    return 0;
}

const void *table_of(const struct link_map *library, int tag) {
    ElfW(Addr) address = value_of(library, tag);
    /* The loader adds the base address only where the section is writable. */
    return (const void *)(address < library->l_addr ? address + library->l_addr : address);
}

/* Whether the library has this text under this tag of its dynamic section. */
static bool declares(const struct link_map *library, int tag, const char *text) {
    const char *strings = table_of(library, DT_STRTAB);
    for (const ElfW(Dyn) *each = library->l_ld; each && each->d_tag != DT_NULL; each++)
        if (each->d_tag == tag && strcmp(strings + each->d_un.d_val, text) == 0) return true;
    return false;
}

bool is_in_library(const void *address, const char *name) {
    const struct link_map *library = library_at(address);
    return library && declares(library, DT_SONAME, name);
}

static void *open_library(struct link_map *library) {
    Lmid_t namespace;
    if (!library || !*library->l_name || dlinfo(library, RTLD_DI_LMID, &namespace) != 0) return NULL;
    return dlmopen(namespace, library->l_name, RTLD_LAZY | RTLD_NOLOAD);
}

void *open_library_at(const void *address) { return open_library(library_at(address)); }

/* Whatever needs a library comes before it in the list. */
static struct link_map *root_of(struct link_map *library) {
    for (struct link_map *each = library->l_prev; each; each = each->l_prev) {
        const char *path = library->l_name;
        if (declares(each, DT_NEEDED, basename(path)) || declares(each, DT_NEEDED, path)) library = each;
    }
    return library;
}

/* The list of libraries cannot change while dl_iterate_phdr calls one of these two. */
static int climb_to_root(struct dl_phdr_info *unused, size_t size, void *argument) {
    (void)unused, (void)size;
    struct link_map **library = argument;
    *library = root_of(*library);
    return 1;
}

static int step_in_group(struct dl_phdr_info *unused, size_t size, void *argument) {
    (void)unused, (void)size;
    struct link_map **library = argument, *root = root_of(*library), *next = (*library)->l_next;
    *library = next && root_of(next) == root ? next : NULL;
    return 1;
}

struct link_map *next_in_group(struct link_map *library) {
    dl_iterate_phdr(step_in_group, &library);
    return library;
}

static void *find_and_close(void *handle, const char *name) {
    if (!handle) return NULL;
    void *found = find(handle, name);
    dlclose(handle);
    return found;
}

/* Beyond the global libraries, one sees all that came with it in the same dlopen. */
static void *find_in_group(struct link_map *library, const char *name) {
    if (!library) return NULL;
    dl_iterate_phdr(climb_to_root, &library);
    return find_and_close(open_library(library), name);
}

void *our_export(const char *name) {
    if (strncmp(name, "cu", 2) && strncmp(name, "dl", 2) && strncmp(name, "nvml", 4)) return NULL;
    void *found = find_and_close(open_library_at(library_at), name);
    return library_at(found) == library_at(library_at) ? found : NULL;
}

static bool is_loaded_after(const struct link_map *library, const struct link_map *other) {
    while (library && (library = library->l_prev))
        if (library == other) return true;
    return false;
}

void *find_behind_export(const char *name, const void *caller) {
    return find(RTLD_NEXT, name) ?: find_in_group(library_at(caller), name);
}

void *find_without_guard(void *handle, const char *name, const void *caller) {
    void *found = find(handle, name);
    if (found && library_at(found) == library_at(library_at)) found = find(RTLD_NEXT, name);
    if (handle != RTLD_DEFAULT && handle != RTLD_NEXT) return found;
    struct link_map *calling = library_at(caller);
    found = found ?: find_in_group(calling, name);
    /* A library that wraps the driver asks for the next definition, and must not be given its own. */
    if (found && handle == RTLD_NEXT && !is_loaded_after(library_at(found), calling))
        found = find_and_close(dlopen(DRIVER_NAME, RTLD_LAZY | RTLD_NOLOAD), name);
    /* This leaves dlerror as a failed dlsym does. */
    if (!found) find(RTLD_NEXT, name);
    return found;
}
