import re

import pytest
from data_sets import ROOT, python

EXAMPLES = ROOT / "examples"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("imagenet_datapipe", r"512 images of shape \(3, 224, 224\)\n"),
        ("detection", r"64 images of shape \(3, 160, 160\) with [1-9]\d+ boxes\n"),
        (
            "driving_scenes",
            r"(states \(8, 32, 91, 5\), lanes \(\d+, \d+, 3\), .* [67]\.\d m/s\n){3}",
        ),
        ("loose_files", r"(images \(50, 64, 64, 3\), boxes \(50, 4\)\n){4}"),
        (
            "progressive_gan_data",
            r"(?s).*3 batches of shape \(64, 3, 8, 8\).*12 .* \(16, 3, 32, 32\)\n",
        ),
        (
            "multiscale_prefetch",
            r"(?s).*epoch 2: 16 steps of \[\(8, 3, 32, 32\), \(8, 3, 64, 64\)\].*",
        ),
    ],
)
def test_example(name, expected):
    assert re.fullmatch(expected, python(EXAMPLES / f"{name}.py").stdout)


@pytest.mark.parametrize("name", ["train_classifier", "train_captions"])
def test_the_model_learns(name):
    first, *_, last = map(
        float, re.findall(r"accuracy (\S+)", python(EXAMPLES / f"{name}.py").stdout)
    )
    assert first < 0.5 and last > 0.85


def test_two_ranks_are_killed_and_three_finish(tmp_path):
    def torchrun(ranks, *arguments, **options):
        launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
        return python(
            *launcher,
            f"--nproc-per-node={ranks}",
            EXAMPLES / "train_ddp.py",
            tmp_path,
            *arguments,
            **options,
        )

    killed = torchrun(2, "--die-after=17", check=False)
    assert "SIGKILL" in killed.stderr and not killed.stdout
    # 15 steps of 32 records were saved, which leaves 11 steps of 48 and then an epoch of 21.
    assert torchrun(3).stdout.splitlines() == [
        "epoch 0: 1001 of 1001 records once each, after 11 steps",
        "epoch 1: 1001 of 1001 records once each, after 32 steps",
    ]
