"""A tiny BERT in Hugging Face's Trainer, with trainer.py's flags and lines. Trainer handles the signal, and saves."""

import os

import torch
import transformers
from trainer import SEED, digest, read_options, wait_for_signal
from transformers.trainer_jit_checkpoint import JITCheckpointCallback

options = read_options()


class Watch(transformers.TrainerCallback):
    def on_train_begin(self, args, state, control, **_):
        if state.global_step:
            print(f"resumed after step {state.global_step}", flush=True)

    def on_step_end(self, args, state, control, **_):
        if state.global_step == options.wait_at:
            (saver,) = (
                it for it in trainer.callback_handler.callbacks if isinstance(it, JITCheckpointCallback)
            )
            wait_for_signal(state.global_step, lambda: saver.jit_manager.is_checkpoint_requested)


torch.set_num_threads(1)
transformers.set_seed(SEED)
sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
model = transformers.BertForSequenceClassification(transformers.BertConfig(vocab_size=20, **sizes))
texts = [{"input_ids": each, "labels": each.sum() % 2} for each in torch.randint(20, (8 * options.steps, 6))]
arguments = transformers.TrainingArguments(
    options.checkpoint,
    max_steps=options.steps,
    dataloader_num_workers=2,
    enable_jit_checkpoint=True,
    use_cpu=True,
)
trainer = transformers.Trainer(model, arguments, train_dataset=texts)
# Ahead of the callback that saves.
trainer.callback_handler.callbacks.insert(0, Watch())
trainer.train(
    resume_from_checkpoint=bool(os.path.isdir(options.checkpoint) and os.listdir(options.checkpoint))
)
if trainer.state.global_step == options.steps:
    print(f"\nfinished with seed {SEED} and weights {digest(model)}")
