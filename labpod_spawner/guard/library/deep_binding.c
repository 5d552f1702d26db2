#include "deep_binding.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "loader.h"

#if defined(__x86_64__)
enum { FOR_CALLS = R_X86_64_JUMP_SLOT, FOR_ADDRESSES = R_X86_64_GLOB_DAT };
#elif defined(__aarch64__)
enum { FOR_CALLS = R_AARCH64_JUMP_SLOT, FOR_ADDRESSES = R_AARCH64_GLOB_DAT };
#endif

/* Any other model calls a function that sanitizers replace, and they call dlsym before that is ready. */
static __thread char *last_opened __attribute__((tls_model("initial-exec")));

/* The loader has taken the right to write from each page whose end is in the PT_GNU_RELRO segment. */
static bool is_read_only(const struct link_map *library, uintptr_t page_end) {
    Dl_info found;
    if (!dladdr(library->l_ld, &found)) return false;
    const ElfW(Ehdr) *header = found.dli_fbase;
    const ElfW(Phdr) *segments = found.dli_fbase + header->e_phoff;
    for (const ElfW(Phdr) *each = segments; each < segments + header->e_phnum; each++) {
        uintptr_t start = library->l_addr + each->p_vaddr;
        if (each->p_type == PT_GNU_RELRO) return start < page_end && page_end <= start + each->p_memsz;
    }
    return false;
}

static void fill_slot(const struct link_map *library, void **slot, void *function) {
    static pthread_mutex_t writing = PTHREAD_MUTEX_INITIALIZER;
    uintptr_t page_bytes = getpagesize(), page = (uintptr_t)slot & -page_bytes;
    bool was_read_only = is_read_only(library, page + page_bytes);
    pthread_mutex_lock(&writing);
    if (!was_read_only || mprotect((void *)page, page_bytes, PROT_READ | PROT_WRITE) == 0)
        __atomic_store_n(slot, function, __ATOMIC_RELAXED);
    if (was_read_only) mprotect((void *)page, page_bytes, PROT_READ);
    pthread_mutex_unlock(&writing);
}

/* Goes through one table of the slots that the loader fills for a library. */
static void rebind(const struct link_map *library, int table_tag, int size_tag) {
    const ElfW(Sym) *symbols = table_of(library, DT_SYMTAB);
    const char *names = table_of(library, DT_STRTAB);
    const ElfW(Rela) *table = table_of(library, table_tag);
    size_t count = value_of(library, size_tag) / sizeof *table;
    for (const ElfW(Rela) *each = table; count--; each++) {
        const ElfW(Sym) *symbol = symbols + ELF64_R_SYM(each->r_info);
        int type = ELF64_R_TYPE(each->r_info);
        if ((type != FOR_CALLS && type != FOR_ADDRESSES) || symbol->st_shndx != SHN_UNDEF) continue;
        void *ours = our_export(names + symbol->st_name);
        if (ours) fill_slot(library, (void **)(library->l_addr + each->r_offset), ours);
    }
}

static dlopen_type real_dlopen(void) {
    static void *_Atomic cached;
    return (dlopen_type)(cached = cached ?: find_behind_export("dlopen", NULL));
}

UNCHECKED void rebind_last_opened(void) {
    char *name = last_opened;
    if (!name) return;
    last_opened = NULL;
    struct link_map *library = NULL;
    void *handle = real_dlopen()(name, RTLD_LAZY | RTLD_NOLOAD);
    if (handle) dlinfo(handle, RTLD_DI_LINKMAP, &library);
    for (; library; library = next_in_group(library)) {
        rebind(library, DT_RELA, DT_RELASZ);
        rebind(library, DT_JMPREL, DT_PLTRELSZ);
    }
    if (handle) dlclose(handle);
    free(name);
    dlerror(); /* The program did not cause an error, and must not find one. */
}

__attribute__((used)) dlopen_type choose_dlopen(const char *name, int flags) {
    rebind_last_opened();
    dlopen_type real = real_dlopen();
    if (name && flags & RTLD_DEEPBIND) last_opened = strdup(name);
    return real;
}
