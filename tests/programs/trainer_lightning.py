"""trainer.py's loop in Lightning, with its flags and its lines. Lightning handles the signal, and saves."""

import os

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from trainer import SEED, Batches, digest, make_model, read_options, wait_for_signal

options = read_options()


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = make_model()

    def training_step(self, batch, index):
        inputs, targets = batch
        return torch.nn.functional.mse_loss(self.layers(inputs), targets)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())

    def train_dataloader(self):
        # Lightning goes on counting an epoch's batches, but would begin its data again.
        steps = [*range(self.global_step, options.steps), *range(self.global_step)]
        return torch.utils.data.DataLoader(Batches(options.steps), None, sampler=steps, num_workers=2)

    def on_train_start(self):
        if self.global_step:
            print(f"resumed after step {self.global_step}", flush=True)

    def on_train_batch_end(self, *_):
        if self.global_step == options.wait_at:
            wait_for_signal(self.global_step, lambda: self.trainer.received_sigterm)


torch.set_num_threads(1)
model, path = Model(), f"{options.checkpoint}/saved.ckpt"
saver = ModelCheckpoint(options.checkpoint, "saved", save_on_exception=True, every_n_epochs=0)
trainer = lightning.Trainer(max_steps=options.steps, max_epochs=-1, callbacks=[saver], logger=False)
trainer.fit(model, ckpt_path=path if os.path.exists(path) else None)
print(f"\nfinished with seed {SEED} and weights {digest(model)}")
