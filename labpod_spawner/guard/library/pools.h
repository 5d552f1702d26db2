/* Memory that the driver keeps after a free: stream-ordered pools, and what graphs allocate. */
#pragma once

#include "driver.h"

struct pool;

/* Takes from the ledger. As a full card would, it first empties this process's pools of what they keep idle.
 */
bool take_memory(uint64_t bytes);
/* Charges each pool what it holds now. */
void pools_recount(void);
/* With no pool named, it is from the device's current one. */
CUresult allocate_async(CUdeviceptr *address, size_t size, CUmemoryPool named, CUstream stream);
void pool_forget_allocation(struct pool *pool);

/* Whether any graph of this process has a node that allocates. */
extern _Atomic bool graphs_allocate;
/* Maps a graph's memory ahead of its launch, and gives it back if that passes the cap. */
CUresult upload_graph(void *graph, CUstream stream);
CUresult check_graph_allocation(uint64_t bytes);
