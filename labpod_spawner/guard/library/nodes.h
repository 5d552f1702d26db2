/* NVIDIA's device nodes, as this process holds them. */
#pragma once

/* Lets go of every descriptor and mapping of them. Each stays valid, for the library that believes it has it.
   The process must have only one thread. */
void drop_nodes(void);
