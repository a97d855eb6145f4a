"""Writes folders as TensorFlow Datasets lays them out: nothing here uses uringpipe.

A feature is (class name, arguments). Records are given as they are stored, with flat keys.
"""

import json

import oracle

SPELLINGS = ("4.0", "4.5", "4.9")

_FIELDS = {"BBoxFeature": "boundingBox", "Dataset": "sequence", "Scalar": "tensor"}
_FIELDS |= {"LabeledImage": "image", "TranslationVariableLanguages": "translation"}

TEXT, BOX = ("Text", {}), ("BBoxFeature", {})


def tensor(dtype, *shape, **more):
    return "Tensor", {"shape": list(shape), "dtype": dtype, **more}


def image(*shape, dtype="uint8"):
    return "Image", {"shape": list(shape), "dtype": dtype}


def label(classes):
    return "ClassLabel", {"num_classes": classes}


def sequence(feature, length=None, kind="Sequence"):
    return kind, {"feature": feature, "length": length}


def _camel(name):
    first, *rest = name.split("_")
    return first[0].lower() + first[1:] + "".join(word.title() for word in rest)


def _number(value):
    return "-1" if value is None else str(value)


def _message(kind, arguments, spelling):
    if kind == "FeaturesDict":
        return {"features": {k: _as_message(v, spelling) for k, v in arguments.items()}}
    message = {_camel(name): value for name, value in arguments.items()}
    if "shape" in message:
        sizes = list(map(_number, message["shape"]))
        message["shape"] = {"dimensions": sizes} if sizes else {}
    if "feature" in message:
        message["feature"] = _as_message(message["feature"], spelling)
    return message | {n: _number(message[n]) for n in ("length", "numClasses") if n in message}


def _parts(feature):
    kind, arguments = ("FeaturesDict", feature) if isinstance(feature, dict) else feature
    return kind, arguments, f"tensorflow_datasets.core.features.feature.{kind}"


def _as_message(feature, spelling):
    kind, arguments, name = _parts(feature)
    if spelling == "4.5" and "feature" in arguments and kind != "FeaturesDict":
        content = _as_typed(feature, spelling)["content"]
        return {"pythonClassName": name, "jsonFeature": {"json": json.dumps(content)}}
    content = _message(kind, arguments, spelling)
    return {"description": "", "pythonClassName": name, _FIELDS.get(kind, _camel(kind)): content}


def _as_typed(feature, spelling):
    kind, arguments, name = _parts(feature)
    if "feature" in arguments and kind != "FeaturesDict":
        arguments = arguments | {"feature": _as_typed(arguments["feature"], spelling)}
    elif spelling == "4.5":
        content = json.dumps(_message(kind, arguments, spelling))
        return {"type": name, "content": content, "proto_cls": f"tensorflow_datasets.{kind}"}
    elif kind == "FeaturesDict":
        arguments = {key: _as_typed(value, spelling) for key, value in arguments.items()}
    return {"type": name, "content": arguments}


def prepare(folder, features, splits, spelling="4.9", **info):
    """`splits` maps names to lists of shards, each a list of records. `features` may be None."""
    folder.mkdir(parents=True, exist_ok=True)
    entries = []
    for split, shards in splits.items():
        entries.append({"name": split, "shardLengths": [str(len(shard)) for shard in shards]})
        for number, shard in enumerate(shards):
            path = folder / f"toy-{split}.tfrecord-{number:05d}-of-{len(shards):05d}"
            path.write_bytes(oracle.frames(map(oracle.example, shard)))
    info = {"name": "toy", "version": "1.2.3", "splits": entries, **info}
    (folder / "dataset_info.json").write_text(json.dumps(info))
    if features is not None:
        spell = _as_message if spelling == "4.9" else _as_typed
        (folder / "features.json").write_text(json.dumps(spell(features, spelling)))
    return folder


def for_the_manual(folder, encoded):
    """The data sets that the pages name, with this image in them."""
    picture = image(None, None, 3)
    flowers = {"train": [[{"image": [encoded], "label": [1]}] * 10]}
    prepare(folder / "flowers/3.0.1", {"image": picture, "label": label(2)}, flowers)
    step = {"action": tensor("float32", 7), "observation": {"image": picture}}
    episodes = [
        {"steps/action": [0.0] * 7 * count, "steps/observation/image": [encoded] * count}
        for count in range(1, 5)
    ]
    prepare(
        folder / "robot/1.0.0", {"steps": sequence(step, kind="Dataset")}, {"train": [episodes]}
    )
