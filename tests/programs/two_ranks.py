"""Run by torchrun. Each rank adds its number, plus one, to a shared sum."""

import torch
import torch.distributed as distributed

distributed.init_process_group("gloo")
total = torch.tensor([distributed.get_rank() + 1])
distributed.all_reduce(total)
if distributed.get_rank() == 0:
    print("sum", int(total))
distributed.destroy_process_group()
