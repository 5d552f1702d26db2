"""Trains a small model for two more epochs, with DataLoader workers, from its checkpoint if it has one."""

import os

import torch

torch.manual_seed(0)
inputs = torch.randn(256, 8)
loader = torch.utils.data.DataLoader(
    torch.utils.data.TensorDataset(inputs, inputs.sum(1, keepdim=True)), batch_size=32, num_workers=2
)
model, epoch = torch.nn.Linear(8, 1), 0
if os.path.exists("checkpoint.pt"):
    saved = torch.load("checkpoint.pt")
    model.load_state_dict(saved["model"])
    epoch = saved["epoch"]
for _ in range(2):
    for batch, wanted in loader:
        model.zero_grad()
        loss = torch.nn.functional.mse_loss(model(batch), wanted)
        loss.backward()
        with torch.no_grad():
            for weights in model.parameters():
                weights -= 0.05 * weights.grad
    epoch += 1
torch.save({"model": model.state_dict(), "epoch": epoch}, "checkpoint.pt")
print(epoch, loss.item())
