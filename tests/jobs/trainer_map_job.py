"""Runs the Hugging Face Trainer over `as_map()` on two ranks, under torchrun."""

import sys

import torch.distributed as dist
from accelerate_job import ID, Model, on_all_ranks
from transformers import Trainer, TrainingArguments

import uringpipe as up


def check(data, scratch, workers):
    arguments = TrainingArguments(
        scratch,
        per_device_train_batch_size=4,
        per_device_eval_batch_size=4,
        num_train_epochs=2,
        dataloader_num_workers=workers,
        save_steps=6,
        use_cpu=True,
        report_to=[],
        disable_tqdm=True,
        ddp_backend="gloo",
    )
    train, held_out = up.ExamplePipe(data, ID).split([0.8, 0.2])

    def run(checkpoint=None):
        model = Model()
        trainer = Trainer(model, arguments, train_dataset=train.as_map())
        trainer.train(checkpoint)
        trainer.evaluate(held_out.as_map())
        return model.seen

    seen = run()
    first, second, evaluated = seen[:16], seen[16:32], seen[32:]
    assert on_all_ranks(first) == on_all_ranks(second) == list(train.options.records)
    assert first != second
    assert on_all_ranks(first + evaluated) == list(range(40))
    dist.barrier()
    assert run(f"{scratch}/checkpoint-6") == seen[24:]


if __name__ == "__main__":
    for workers in (0, 2):
        check(*sys.argv[1:], workers)
    print("checked")
    dist.destroy_process_group()
