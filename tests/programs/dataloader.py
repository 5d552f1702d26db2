"""Four DataLoader workers each pass 200 MB batches through /dev/shm."""

import torch


class Batches(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return torch.full((200 * 2**20,), index, dtype=torch.uint8)


loader = torch.utils.data.DataLoader(Batches(), batch_size=None, num_workers=4, timeout=15)
print("batches", [int(batch[-1]) for batch in loader])
