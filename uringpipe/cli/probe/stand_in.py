"""Builds the pipes that stand in for the user's own, and gives each a trial."""

import argparse
import math
import os
import warnings
from dataclasses import dataclass, replace
from typing import Any

from torch.utils.data import DataLoader

from uringpipe.cli.finding import PIPES, SOURCES, StoredPipe, framing_of
from uringpipe.cli.inspect.survey import Findings
from uringpipe.cli.output import counted, size
from uringpipe.errors import ParseError
from uringpipe.features import (
    Feature,
    FixedLenFeature,
    ImageFeature,
    SequenceFeature,
    VarLenFeature,
)
from uringpipe.pipes.reading import ReadingPipe
from uringpipe.probing.trial import Trial, try_out
from uringpipe.sources.tfrecord.sample import sample
from uringpipe.storage.paths import is_url, names_in
from uringpipe.storage.remote import FsspecStore
from uringpipe.vision.masks import MOVING_FIELDS

STAGE_S = 3.0
_SURVEYED = (FixedLenFeature, ImageFeature, VarLenFeature, SequenceFeature)
_TRAINING_CROP = ImageFeature((224, 224), crop="random_resized", flip=True)
# Below these, starting threads or workers and touching new memory outweigh the work itself.
_LEAST_RECORDS = 1000
_LEAST_BYTES = 32_000_000
_LEAST_S = 0.25
_LEAST_WITH_WORKERS_S = 1.0
_MOST_SHARE_FOR_STARTING = 0.5


def evict(paths: list[str]) -> None:
    """Drop these files from the page cache."""
    for path in paths:
        with open(path, "rb") as file:
            os.fdatasync(file)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _untied(features: dict[str, Feature]) -> dict[str, Feature]:
    """Renames masks, boxes and keypoints, which needn't follow a crop that is only timed."""
    renamed: dict[str, Feature] = {}
    for name, spec in features.items():
        is_target = any(pattern.fullmatch(name) for pattern in MOVING_FIELDS.values())
        if is_target and isinstance(spec, _SURVEYED):
            renamed[f"{name} as stored"] = replace(spec, key=name)
        else:
            renamed[name] = spec
    return renamed


@dataclass(frozen=True)
class Stage:
    """A pipe that takes the records as far as one stage, and its trial."""

    pipe: ReadingPipe
    trial: Trial


class StandIn:
    def __init__(self, files: str | list[str], arguments: argparse.Namespace) -> None:
        self._arguments = arguments
        self.options: dict[str, Any] = {
            "queue_depth": arguments.queue_depth,
            "backend": arguments.backend,
            "batch_size": arguments.batch_size,
            "direct": arguments.direct,
            "shuffle": arguments.shuffle,
            "rank": 0,
            "world_size": 1,
        }
        self.framing = framing_of(FsspecStore(), list(names_in(files)))
        self.paths = StoredPipe(self.framing, files, **self.options).source.look().snapshot.paths
        self.stages: dict[str, Stage] = {}
        self.image_keys: list[str] = []
        self.unmeasured: str | None = None  # why the later stages are missing

    def _try(self, pipe: ReadingPipe, name: str, seconds: float) -> Stage:
        workers = self._arguments.workers
        if workers or self._arguments.shuffle:
            len(pipe)  # builds the index, which is no part of the rate and would warm the files
        if self._arguments.cold:
            evict([path for path in self.paths if not is_url(path)])
        seconds = min(seconds, self._arguments.seconds)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "This DataLoader will create|Skipped ")
            subject = DataLoader(pipe, batch_size=None, num_workers=workers) if workers else pipe
            return Stage(pipe, try_out(subject, seconds, one_pass=True, name=name))

    def read(self, name: str = "read", **options: Any) -> Stage:
        return self._try(
            StoredPipe(self.framing, self.paths, **self.options | options), name, math.inf
        )

    def _parse(self, name: str, survey: Findings, image: ImageFeature | None, laps: int) -> Stage:
        paths = self.paths * laps
        try:
            pipe = PIPES[self.framing](paths, _untied(survey.features(image)), **self.options)
            return self._try(pipe, name, STAGE_S)
        except ParseError:  # a record isn't like those of the survey
            features = _untied(survey.features(image, exact=False))
            pipe = PIPES[self.framing](paths, features, on_error="skip", **self.options)
            return self._try(pipe, name, STAGE_S)

    def try_stages(self, decoding_laps: int) -> None:
        self.stages["read"] = self.read()
        try:
            survey = Findings.of(sample(self.paths, 100, SOURCES[self.framing]))
        except ParseError as error:
            self.unmeasured = f"the records are no Examples: {error}"
            return
        if survey.features(None):
            self.stages["parse"] = self._parse("parse", survey, None, laps=1)
        self.image_keys = [key.name for key in survey.keys if key.holds_images]
        if self.image_keys:
            try:
                self.stages["decode"] = self._parse("decode", survey, _TRAINING_CROP, decoding_laps)
            except ModuleNotFoundError as error:
                self.unmeasured = str(error)


def why_too_small(read: Trial, last: Trial) -> str | None:
    """Why the first and the last stage's trials can't show a bottleneck, or None if they can."""
    if read.stats.records < _LEAST_RECORDS and read.bytes < _LEAST_BYTES:
        return (
            f"it has {counted(read.stats.records, 'record')} ({size(read.bytes)}), and at least "
            f"{counted(_LEAST_RECORDS, 'record')} or {size(_LEAST_BYTES)} are needed"
        )
    longest_s = max(read.seconds, last.seconds)
    least_s = _LEAST_WITH_WORKERS_S if read.workers else _LEAST_S
    if longest_s < least_s:
        return (
            f"the longest pass took {longest_s:.3f} s, and starting up distorts a pass of "
            f"under {least_s:g} s"
        )
    starting_s = last.first_s - last.stats.wait_s["read"] / last.readers
    if starting_s > _MOST_SHARE_FOR_STARTING * last.seconds:
        return f"starting up took {starting_s:.2f} s of the last pass's {last.seconds:.2f} s"
    return None
