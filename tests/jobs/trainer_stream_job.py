"""Runs the Hugging Face Trainer over a `rebatch` on two ranks, under torchrun."""

import json
import sys
from pathlib import Path

import pytest
import torch.distributed as dist
from accelerate_job import ID, WHOLE, Model, on_all_ranks
from transformers import Trainer, TrainerCallback, TrainingArguments

import uringpipe as up


class SavePlace(TrainerCallback):
    def __init__(self, rows):
        self.rows = rows

    def on_save(self, args, state, control, **others):
        if state.is_world_process_zero:
            path = Path(args.output_dir, f"checkpoint-{state.global_step}", "rows.json")
            path.write_text(json.dumps(self.rows.state_dict()))


def train(data, scratch, size=None, checkpoint=None, loads=False, **more):
    """The ids that this rank trained on, and the records that it expanded."""
    arguments = TrainingArguments(
        scratch,
        per_device_train_batch_size=2,
        max_steps=15,
        save_steps=1,
        ignore_data_skip=loads,
        use_cpu=True,
        report_to=[],
        disable_tqdm=True,
        ddp_backend="gloo",
    )
    expanded, model, pipe = [], Model(), up.ExamplePipe(data, ID, shuffle=True, **WHOLE)
    rows = up.rebatch(pipe, size, lambda record: expanded.append(1) or [record], num_batches=20)
    if loads:
        rows.load_state_dict(json.loads(Path(checkpoint, "rows.json").read_text()))
    saving = [] if checkpoint else [SavePlace(rows)]
    Trainer(model, arguments, train_dataset=rows, callbacks=saving, **more).train(checkpoint)
    return model.seen, len(expanded)


if __name__ == "__main__":
    data, scratch = sys.argv[1:]
    seen, _ = train(data, scratch)
    assert on_all_ranks(seen[:20]) == list(range(40)) and len(seen) == 30
    dist.barrier()
    for step in (7, 10, 12):
        checkpoint = f"{scratch}/checkpoint-{step}"
        rest, expanded = train(data, f"{scratch}/again", None, checkpoint, loads=True)
        assert rest == seen[2 * step :] and expanded <= 4 * (15 - step) + 1, (step, expanded)
    assert train(data, f"{scratch}/again", None, checkpoint)[0] == seen[24:]
    with pytest.raises(ValueError, match="batch_size=None"):
        train(data, scratch, 4)
    print("checked")
    dist.destroy_process_group()
