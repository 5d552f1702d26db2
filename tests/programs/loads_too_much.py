"""Trains with DataLoader workers, and keeps every batch. Those are in /dev/shm, so its RAM grows until it is ended."""

import torch
from torch.utils.data import DataLoader, Dataset


class Images(Dataset):
    def __len__(self):
        return 400

    def __getitem__(self, index):
        return torch.full((2**20,), float(index))


model, kept = torch.nn.Linear(2**20, 1), []
for batch in DataLoader(Images(), batch_size=4, num_workers=2):
    model(batch).sum().backward()
    kept += [batch, batch.clone()]
print("finished")
