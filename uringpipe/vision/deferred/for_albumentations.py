"""Wraps albumentations' steps, to seed them for each record and to defer their pixels.

A transform holds its own generators, and a Compose keeps notes on the boxes of a call. So within a
pipe each thread calls a copy of it. The containers run their own Python on a deferred array, and
each step gets the pixels first unless it has a native form.
"""

import copy
import inspect
import random
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, partial, wraps
from importlib import import_module
from itertools import islice
from typing import Any

import numpy as np

from uringpipe.draws import current_draws, own_draws, wrapping
from uringpipe.vision import steps
from uringpipe.vision.deferred.array import DeferredArray
from uringpipe.vision.deferred.holders import adopted, holding
from uringpipe.vision.deferred.pending import pending_of, rendered
from uringpipe.vision.opencv import use_one_thread
from uringpipe.vision.recipes.albumentations import is_known_release
from uringpipe.vision.recipes.albumentations_moves import MOVES
from uringpipe.vision.recipes.segments import Segment, remembered, segment_alike
from uringpipe.vision.recipes.values import ARRAY, Uncovered, Values, levels
from uringpipe.vision.recipes.watching import Watch
from uringpipe.vision.scope import is_deferring, is_paired

Function = Callable[..., Any]
Data = dict[str, Any]

MADE_UP = "uringpipe_"  # starts the names of the targets that `Augment` adds to a Compose

_CONTAINERS = ("Compose", "Sequential", "OneOf", "SomeOf", "RandomOrder", "OneOrOther")
_NOTES = ("params", "processors")  # which the library writes to, as to its private dicts
_OTHER_IMAGES = ("images", "volume", "volumes")


def _hides_pixels(part: Any) -> bool:
    """Whether it does nothing with an image but pass it to a wrapper of ours."""
    if not steps.is_albumentations(part) or getattr(part, "save_applied_params", False):
        return False
    if hasattr(part, "check_each_transform"):
        library, name = steps.identity(part)
        return library == "albumentations" and name in _CONTAINERS and not steps.is_customised(part)
    base = import_module("albumentations").BasicTransform
    return type(part).__call__ is base.__call__ and not part.deterministic


def _belongs_to_a_step(value: Any) -> bool:
    """Whether it is an object of the library's, a method of one, or a container of those."""
    if isinstance(value, list | tuple | dict):
        items = value.values() if isinstance(value, dict) else value
        return any(map(_belongs_to_a_step, islice(items, 1)))
    kind = type(value.__self__ if inspect.ismethod(value) else value)
    return any(base.__module__.startswith("albumentations.") for base in kind.__mro__)


def _users_objects(part: Any) -> list[Any]:
    """What a step holds for the user, such as a schedule, a lock or a list of backgrounds."""
    held = list(getattr(part, "custom_apply_fns", {}).values())  # of a Lambda
    if steps.identity(part)[0] != "albumentations":
        for name, value in vars(part).items():
            is_notes = isinstance(value, dict | set) and (name[0] == "_" or name in _NOTES)
            if not is_notes:
                held.append(value)
    return [each for each in held if not _belongs_to_a_step(each)]


def _draws_for(step: Any) -> AbstractContextManager[None]:
    """The moves of a paired image get the same keys, whatever changes of colour lie between."""
    draws = current_draws()
    if draws is None or not is_paired():
        return nullcontext()
    key = random.getrandbits(64) if steps.is_still(step) else draws.next_key()
    if hasattr(step, "set_random_state"):
        step.set_random_state(np.random.default_rng(key), random.Random(key))
    return own_draws(key)


class Copy:
    """One thread's copy of a transform. It is made again when the original has been changed.

    The user's own objects in it aren't copied.
    """

    def __init__(self, original: Any) -> None:
        use_one_thread()
        self.original = original
        # Its generators are slow to copy, and are replaced before they are used.
        generators = (getattr(part, "py_random", None) for part in steps.parts_of(original))
        own = filter(steps.is_albumentations, steps.parts_of(original))
        shared = {id(each): each for part in own for each in _users_objects(part)}
        self.transform = copy.deepcopy(original, shared | {id(each): each for each in generators})
        self.watch = Watch(original, steps.is_albumentations, shared)
        self.is_prepared = False  # by a caller, who counts on this copy for the next call
        self.notes: dict[str, Any] = {}  # for whoever declares targets to it
        parts = list(steps.parts_of(self.transform))
        self._may_defer = is_known_release() and all(map(_hides_pixels, parts))
        self._parts = {id(part) for part in parts}
        self._as_made = {
            id(part)
            for part in parts
            if steps.identity(part)[0] == "albumentations" and not steps.is_customised(part)
        }
        still = (part for part in parts if type(part).__name__ != "CoarseDropout")
        self._leave_targets = {id(part) for part in still if steps.is_still(part)}
        self._segments: dict[tuple[int, Values], Segment] = {}
        self.defers = False
        self._seeded_for: object = None
        self.are_targets_checked = False  # since a step last ran its own code

    def has(self, step: Any) -> bool:
        return id(step) in self._parts

    def draw_next_from(self, rng: np.random.Generator, key: int) -> None:
        """For its calls in this record's code. The transform's own seed counts too."""
        if (seed := getattr(self.original, "seed", None)) is not None:
            rng = np.random.default_rng([key, int(seed) % 2**64])
            key = int(rng.integers(2**63))
        if hasattr(self.transform, "set_random_state"):  # older releases draw from the globals
            self.transform.set_random_state(rng, random.Random(key))
        self._seeded_for = current_draws()

    def _seed(self) -> bool:
        """Returns whether it draws as the library would, after a seed that the code has set."""
        record, name = _thread.record(), id(self.original)
        if (seed := record.seeds.get(name)) is not None:
            self.transform.set_random_seed(seed)
            record.seeds[name] = None
        elif name not in record.seeds and self._seeded_for is not record.owner:
            # Transforms with one seed draw alike, as they do in the library.
            has_seed = getattr(self.original, "seed", None) is not None
            key = record.key if has_seed else random.getrandbits(63)
            self.draw_next_from(np.random.default_rng(key), key)
        return name in record.seeds

    def _check_knows(self, data: Data) -> None:
        known = getattr(self.transform, "available_keys", data)
        unknown = [key for key in data if key.startswith(MADE_UP) and key not in known]
        if unknown and not steps.is_still(self.transform):
            raise ValueError(
                "the wrapper calls a Compose that vision.Augment didn't find, and which would "
                "leave some targets behind: keep each Compose in an attribute of the wrapper itself"
            )

    def call(self, function: Function, args: tuple[Any, ...], data: Data) -> Any:
        """`function` is the transform's `__call__`, without our wrapper."""
        if not self.is_prepared:
            self._check_knows(data)
        self.is_prepared = False
        is_given = isinstance(data.get("image"), DeferredArray)
        targets = getattr(self.transform, "additional_targets", {})
        is_alone = not any(key in _OTHER_IMAGES or targets.get(key) == "image" for key in data)
        # Two with one seed may be meant for an image and its mask, so both must draw as ever.
        is_free = not self._seed() and (is_given or getattr(self.original, "seed", None) is None)
        self.defers = (
            self._may_defer and is_alone and is_free and is_deferring() and not is_paired()
        )
        if is_given and not self.defers:
            data["image"] = rendered(data["image"])
        self.are_targets_checked = False
        outer, _thread.running = _thread.running, self
        try:
            if hasattr(self.transform, "check_each_transform"):
                result = function(self.transform, *args, **data)
            else:
                result = self.take_step(function, self.transform, args, data)
        finally:
            _thread.running = outer
        if not is_given and isinstance(result.get("image"), DeferredArray):
            result["image"] = rendered(result["image"])
        return result

    def take_step(self, function: Function, step: Any, args: tuple[Any, ...], data: Data) -> Any:
        if not self.defers or args or "image" not in data:
            self.are_targets_checked = False
            with _draws_for(step):
                return steps.timed(step, partial(function, step, *args, **data))
        if not step.should_apply(force_apply=data.pop("force_apply", False)):
            return data
        is_as_made = id(step) in self._as_made
        if is_as_made and (listed := self._listed(step, data)):
            return listed
        self.are_targets_checked = False
        is_move = is_as_made and type(step).__name__ in MOVES
        if is_move and isinstance(data["image"], DeferredArray):
            return function(step, force_apply=True, **data)  # which comes to `_moving`
        data["image"] = rendered(data["image"])
        return steps.timed(step, partial(function, step, force_apply=True, **data))

    def _listed(self, step: Any, data: Data) -> Data | None:
        """After the step's program, which knows nothing of masks and boxes."""
        image, name = data["image"], type(step).__name__
        if len(data) > 1 and id(step) not in self._leave_targets:
            return None
        if pending := pending_of(image):
            values = pending.values
        elif type(image) is np.ndarray and image.dtype == np.uint8 and image.shape[2:] == (3,):
            values = levels(ARRAY, 3)
        else:
            return None
        if (key := (id(step), values)) not in self._segments:
            self._segments[key] = segment_alike([step], values, forced=True)
        if not self._segments[key].count:
            return None
        pending = pending or adopted(image, ARRAY)
        pending = pending.after(self._segments[key], step.py_random.getrandbits(64))
        if name == "ToTensorV2":
            data = step.apply_with_params({}, **{**data, "image": None})
        return {**data, "image": holding(pending)}


class _RecordDraws:
    """What the transforms that one record's code calls have in common."""

    def __init__(self) -> None:
        self.owner = current_draws()
        self.seeds: dict[int, int | None] = {}  # that the code set, and None once that is used

    @cached_property
    def key(self) -> int:
        return random.getrandbits(63)


class _Thread(threading.local):
    def __init__(self) -> None:
        self.copies: dict[int, Copy] = {}
        self.running: Copy | None = None
        self._record: _RecordDraws | None = None

    def record(self) -> _RecordDraws:
        if self._record is None or self._record.owner is not current_draws():
            self._record = _RecordDraws()
        return self._record


_thread = _Thread()


def own_copy(transform: Any) -> Copy:
    kept = _thread.copies.get(id(transform))
    if kept is None or not kept.watch.is_unchanged():
        kept = remembered(_thread.copies, id(transform), Copy(transform))
    return kept


def _calling(original: Function, is_container: bool) -> Function:
    @wraps(original)
    def call(step: Any, /, *args: Any, **data: Any) -> Any:
        running = _thread.running
        if running is not None and running.has(step):
            if is_container:
                return original(step, *args, **data)
            return running.take_step(original, step, args, data)
        if current_draws() is None:
            return original(step, *args, **data)
        kept = _thread.copies.get(id(step))
        return (kept if kept and kept.is_prepared else own_copy(step)).call(original, args, data)

    return call


def _seeding(original: Function) -> Function:
    @wraps(original)
    def set_random_seed(step: Any, seed: int | None) -> Any:
        if seed is not None and current_draws() is not None and _thread.running is None:
            _thread.record().seeds[id(step)] = seed
        return original(step, seed)

    return set_random_seed


def _moving(original: Function) -> Function:
    @wraps(original)
    def apply_with_params(step: Any, params: Data, /, *args: Any, **data: Any) -> Any:
        image = data.get("image")
        if not isinstance(image, DeferredArray):
            return original(step, params, *args, **data)
        move = MOVES[type(step).__name__]
        try:
            moved = image.pending.changed(lambda draft: move(draft, step, params))
        except Uncovered:
            return original(step, params, *args, **{**data, "image": rendered(image)})
        return {**original(step, params, *args, **{**data, "image": None}), "image": holding(moved)}

    return apply_with_params


def _checking_once(original: Function) -> Function:
    """A Compose filters its boxes after every step, which is most of its time with few pixels."""

    @wraps(original)
    def check_data_post_transform(container: Any, data: Data) -> Any:
        running = _thread.running
        if running is None or running.transform is not container:
            return original(container, data)
        checked = data if running.are_targets_checked else original(container, data)
        running.are_targets_checked = running.defers
        return checked

    return check_data_post_transform


def _accepting_quickly(original: Function) -> Function:
    """The library's check of boxes forgives rounding, at a cost that few boxes need."""

    @wraps(original)
    def check_bboxes(bboxes: Any) -> Any:
        if _thread.running is not None and isinstance(bboxes, np.ndarray) and bboxes.ndim == 2:
            rows = bboxes[:, :4].tolist()
            if all(len(r) == 4 and 0 <= r[0] < r[2] <= 1 and 0 <= r[1] < r[3] <= 1 for r in rows):
                return bboxes
        return original(bboxes)

    return check_bboxes


def install() -> None:
    library = import_module("albumentations")
    containers = import_module("albumentations.core.composition")
    for kind in list(vars(containers).values()):
        is_container = isinstance(kind, type) and issubclass(kind, containers.BaseCompose)
        if is_container and "__call__" in vars(kind):
            wrapping.wrap(kind, "__call__", partial(_calling, is_container=True))
    wrapping.wrap(library.BasicTransform, "__call__", partial(_calling, is_container=False))
    for kind in (containers.BaseCompose, library.BasicTransform):
        if hasattr(kind, "set_random_seed"):
            wrapping.wrap(kind, "set_random_seed", _seeding)
    if is_known_release():
        wrapping.wrap(library.BasicTransform, "apply_with_params", _moving)
        wrapping.wrap(containers.BaseCompose, "check_data_post_transform", _checking_once)
        boxes = import_module("albumentations.core.bbox_utils")
        wrapping.wrap(boxes, "check_bboxes", _accepting_quickly)
