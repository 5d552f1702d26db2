"""Four DataLoader workers each pass 200 MB batches through /dev/shm: dataloader.py [TIMEOUT_S]."""

import sys

import torch


class Batches(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return torch.full((200 * 2**20,), index, dtype=torch.uint8)


timeout_s = int(sys.argv[1]) if sys.argv[1:] else 0
loader = torch.utils.data.DataLoader(Batches(), batch_size=None, num_workers=4, timeout=timeout_s)
print("batches", [int(batch[-1]) for batch in loader])
