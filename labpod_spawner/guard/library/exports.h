/* The guard's exports. Each only jumps, so that the function behind it gets the caller's arguments and return
   address untouched. That function is ours only where the caller would have reached the driver. */
#pragma once

#define IN_ASSEMBLY(name, code)                                                                       \
    __asm__(".pushsection .text\n .balign 16\n .globl " #name "\n .type " #name ", %function\n" #name \
            ":\n" code "\n .size " #name ", . - " #name "\n .popsection")

/* An export leaves the address of its entry in a scratch register, for route_first_call. A switch jumps to
   its entry's `target`. */
#if defined(__x86_64__)
#define DEFINE_EXPORT(name) IN_ASSEMBLY(name, "endbr64; lea " #name "_entry(%rip), %r11; jmp *(%r11)")
#define DEFINE_SWITCH(name) IN_ASSEMBLY(name##_switch, "endbr64; jmp *" #name "_entry+8(%rip)")
#elif defined(__aarch64__)
#define DEFINE_EXPORT(name) \
    IN_ASSEMBLY(            \
        name, "adrp x17, " #name "_entry\n add x17, x17, :lo12:" #name "_entry\n ldar x16, [x17]\n br x16")
#define DEFINE_SWITCH(name)    \
    IN_ASSEMBLY(name##_switch, \
                "adrp x16, " #name "_entry+8\n ldr x16, [x16, :lo12:" #name "_entry+8]\n br x16")
#endif

/* Asks choose_route where the export should go, and jumps there. It cannot be called from C. */
__attribute__((visibility("hidden"))) void route_first_call(void);
