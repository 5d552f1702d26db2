"""A PyTorch training loop with DataLoader workers, alone or under torchrun. It saves at SIGTERM, and resumes.

trainer.py [--steps N] [--wait-at STEP] [--checkpoint FILE]. SEED in the environment chooses the weights and the data.
A run that was stopped and resumed ends with the same weights as one that was not.
"""

import argparse
import hashlib
import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

import torch
import torch.distributed as ranks

SEED = int(os.environ.get("SEED", 0))


class Batches(torch.utils.data.Dataset):
    """One batch for each step."""

    def __init__(self, steps):
        self.steps = steps

    def __len__(self):
        return self.steps

    def __getitem__(self, step):
        generator = torch.Generator().manual_seed(SEED + 100 * step + int(os.environ.get("RANK", 0)))
        inputs = torch.randn(16, 8, generator=generator)
        return inputs, inputs.sum(1, keepdim=True).sin()


def make_model():
    torch.manual_seed(SEED)
    return torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1))


def digest(model):
    return hashlib.sha256(repr([each.tolist() for each in model.parameters()]).encode()).hexdigest()[:16]


def read_options():
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--wait-at", type=int, help="this step lasts until SIGTERM")
    parser.add_argument("--checkpoint", default="checkpoint.pt")
    return parser.parse_args()


def wait_for_signal(step, has_come):
    """Stands for a step during which the stop comes, however busy the machine is."""
    print(f"waiting at step {step}", flush=True)
    while not has_come():
        time.sleep(0.05)
    time.sleep(0.5)


def let_other_ranks_end_first():
    """They end as failures, which torchrun would answer by ending the first. A new group needs its store."""
    pids = [torch.tensor(0) for _ in range(ranks.get_world_size())]
    ranks.all_gather(pids, torch.tensor(os.getpid()), ranks.new_group())
    if ranks.get_rank() == 0:
        for pid in pids[1:]:
            with suppress(OSError):
                while ") Z " not in Path(f"/proc/{int(pid)}/stat").read_text():
                    time.sleep(0.05)
        time.sleep(2)


def main():
    options, signals = read_options(), []
    signal.signal(signal.SIGTERM, lambda *_: signals.append(1))
    torch.set_num_threads(1)
    if is_shared := "RANK" in os.environ:
        ranks.init_process_group("gloo")
    is_first = not is_shared or ranks.get_rank() == 0
    model, done = make_model(), 0
    if os.path.exists(options.checkpoint):
        saved = torch.load(options.checkpoint)
        model.load_state_dict(saved["model"])
        done = saved["step"]
        print(f"resumed after step {done}", flush=True)
    steps = range(done, options.steps)
    loader = torch.utils.data.DataLoader(Batches(options.steps), None, sampler=steps, num_workers=2)
    for step, (inputs, targets) in enumerate(loader, done + 1):
        model.zero_grad()
        torch.nn.functional.mse_loss(model(inputs), targets).backward()
        # By hand, since the import of torch.optim's compiler takes seconds.
        for weights in model.parameters():
            if is_shared:
                ranks.all_reduce(weights.grad)
            weights.data -= 0.05 * weights.grad
        if step == options.wait_at:
            wait_for_signal(step, lambda: signals)
        if signals:
            if is_shared:
                let_other_ranks_end_first()
            if is_first:
                torch.save({"model": model.state_dict(), "step": step}, options.checkpoint)
                print(f"saved after step {step}", flush=True)
            sys.exit(128 + signal.SIGTERM)
    if is_first:
        print(f"finished with seed {SEED} and weights {digest(model)}", flush=True)
    if is_shared:
        ranks.destroy_process_group()


if __name__ == "__main__":
    main()
