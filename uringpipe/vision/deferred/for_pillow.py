"""Wraps the functions of Pillow's that would read a deferred image, and have a native form."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial, wraps
from importlib import import_module
from typing import Any

from uringpipe.draws import wrapping
from uringpipe.vision.deferred.holders import holding, is_pillow
from uringpipe.vision.deferred.pending import Pending, pending_of
from uringpipe.vision.recipes import colours
from uringpipe.vision.recipes.values import Uncovered, cover

Function = Callable[..., Any]

_ORIENTATION = 274
_ENHANCERS = {
    "Brightness": colours.brightness,
    "Color": colours.saturation,
    "Contrast": colours.contrast,
    "Sharpness": colours.sharpness,
}


def listing(original: Function, native: Callable[..., Pending]) -> Function:
    """A function of an image, which for a deferred one is `native(pending, image, ...)`.

    The original takes whatever that doesn't, and all mistakes.
    """

    @wraps(original)
    def function(*args: Any, **kwargs: Any) -> Any:
        if args and (pending := pending_of(args[0])):
            with suppress(Uncovered, TypeError, ValueError):
                result = native(pending, *args, **kwargs)
                is_in_place = pending_of(args[0]) is not pending
                return args[0] if is_in_place else holding(result, args[0])
        return original(*args, **kwargs)

    vars(function)["__prepare_scriptable__"] = lambda: original  # what TorchScript compiles
    return function


def _expand(pending: Pending, image: Any, border: Any = 0, fill: Any = 0) -> Pending:
    margins = border * 2 if isinstance(border, tuple) else (border,) * 4
    left, top, right, bottom = margins[:4]
    size = pending.height + top + bottom, pending.width + left + right
    levels = import_module("uringpipe.vision.deferred.image").levels_of(image.mode, fill)
    return pending.changed(lambda draft: draft.crop((-top, -left), size, "fill", levels))


def _upright(pending: Pending, image: Any) -> Pending:
    cover(image.getexif().get(_ORIENTATION, 1) == 1, "when it has to turn the image")
    return pending


def _of_pillow(native: Callable[..., Pending]) -> Callable[..., Pending]:
    def checked(pending: Pending, image: Any, *args: Any, **kwargs: Any) -> Pending:
        cover(is_pillow(image), "on a tensor")
        return native(pending, image, *args, **kwargs)

    return checked


def _wrap_enhancer(kind: Any, change: Function) -> None:
    """An enhancer reads its image when it is made. With a deferred one, that waits for a factor."""
    prepare, enhance = kind.__init__, kind.enhance

    @wraps(prepare)
    def prepare_later(enhancer: Any, image: Any) -> None:
        if type(enhancer) is kind and is_pillow(image) and pending_of(image):
            enhancer.image = image.copy()
        else:
            prepare(enhancer, image)

    @wraps(enhance)
    def listed(enhancer: Any, factor: float) -> Any:
        if type(enhancer) is kind and not hasattr(enhancer, "degenerate"):
            if pending := pending_of(enhancer.image):
                with suppress(Uncovered):
                    cover(abs(factor) < 1000, "with such a factor")
                    changed = pending.changed(partial(change, factor=float(factor)))
                    return holding(changed, enhancer.image)
            prepare(enhancer, enhancer.image)
        return enhance(enhancer, factor)

    wrapping.wrap(kind, "__init__", lambda _: prepare_later)
    wrapping.wrap(kind, "enhance", lambda _: listed)


def install() -> None:
    operations = import_module("PIL.ImageOps")
    natives: dict[Function, Callable[..., Pending]] = {
        operations.expand: _expand,
        operations.exif_transpose: _upright,
        operations.autocontrast: lambda pending, _: pending.changed(colours.autocontrast),
        operations.equalize: lambda pending, _: pending.changed(colours.equalize),
    }
    wrapping.replace_functions((f, listing(f, _of_pillow(its))) for f, its in natives.items())
    for name, change in _ENHANCERS.items():
        _wrap_enhancer(getattr(import_module("PIL.ImageEnhance"), name), change)
