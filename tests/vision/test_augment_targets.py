"""What moves with an image under albumentations, and how a picture's layout is told."""

import pickle
import random
import threading

import albumentations as A
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from pictures import encode, picture

import uringpipe as up
from uringpipe.vision import Augment, Decode

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

FLIP = [A.HorizontalFlip(p=1)]


def noise(*shape, dtype="uint8", seed=0):
    return torch.from_numpy(np.random.default_rng(seed).integers(0, 250, shape).astype(dtype))


def mirrored(value, axis=-1):
    return np.flip(np.asarray(value), axis).tolist()


def written(path, *records):
    with up.RecordWriter(path) as writer:
        for record in records:
            writer.write(record)
    return path


@pytest.mark.parametrize("kind", [torch.as_tensor, np.asarray])
@pytest.mark.parametrize("frames", [(), (2,)])
@pytest.mark.parametrize("shape", [(32, 32, 13), (13, 32, 32), (9, 9, 9), (8, 10, 100)])
def test_layout_says_which_axis_is_the_width(kind, frames, shape):
    image = kind(noise(*frames, *shape, dtype="float32"))
    for layout, width in (("chw", -1), ("hwc", -2)):
        moved = Augment(A.Compose(FLIP), layout=layout)({"image": image})["image"]
        assert type(moved) is type(image) and moved.tolist() == mirrored(image, width)


@pytest.mark.parametrize("kind", [torch.as_tensor, np.asarray])
@pytest.mark.parametrize("shape, width", [((3, 8, 9), -1), ((8, 9, 4), -2), ((5, 8, 9, 1), -2)])
def test_a_few_channels_show_the_layout(kind, shape, width):
    image = kind(noise(*shape))
    assert Augment(A.Compose(FLIP))({"image": image})["image"].tolist() == mirrored(image, width)


def test_many_bands_need_a_layout_unless_only_one_is_plausible():
    augment, bands = Augment(A.Compose(FLIP)), noise(13, 32, 40)
    for unclear in (bands.permute(1, 2, 0), bands.numpy(), noise(9, 9, 9)):
        with pytest.raises(ValueError, match=r"'image' has the shape .* layout='hwc'"):
            augment({"image": unclear})
    assert torch.equal(augment({"image": bands})["image"], bands.flip(2))
    with pytest.raises(ValueError, match="layout must be"):
        Augment(A.Compose(FLIP), layout="whc")


def test_a_mask_takes_the_layout_in_which_it_fits_the_image():
    record = {"image": noise(3, 8, 10), "a": noise(21, 8, 10), "b": noise(8, 10, 21)}
    moved = Augment(A.Compose(FLIP), mask=["a", "b"])(record)
    assert torch.equal(moved["a"], record["a"].flip(2))
    assert torch.equal(moved["b"], record["b"].flip(1))


@pytest.mark.parametrize("declared", [None, {"image2": "image"}, {"right": "image"}])
def test_several_images_and_the_frames_of_clips_share_their_draws(declared):
    steps = [A.RandomResizedCrop((12, 14)), A.HorizontalFlip(), A.ColorJitter(p=1)]
    frame = noise(3, 20, 30)
    record = {"left": frame, "right": frame.expand(4, -1, -1, -1), "list": [frame, frame]}
    record["encoded"] = [encode(frame.permute(1, 2, 0).numpy(), "PNG")] * 3
    augment = Augment(A.Compose(steps, additional_targets=declared), image=list(record))
    for seed in range(4):
        moved = augment(record, np.random.default_rng(seed))
        assert moved["right"].shape == (4, 3, 12, 14) and moved["encoded"].shape == (3, 3, 12, 14)
        assert type(moved["list"]) is list
        frames = [moved["left"], *moved["right"], *moved["list"], *moved["encoded"]]
        assert all(torch.equal(each, moved["left"]) for each in frames)


def test_a_clip_keeps_its_frames_apart_and_its_masks_along():
    record = {"image": noise(5, 3, 8, 9, dtype="uint16"), "mask": noise(5, 8, 9)}
    moved = Augment(A.Compose(FLIP), mask="mask")(record)
    assert moved["image"].dtype == torch.uint16
    assert all(moved[name].tolist() == mirrored(record[name]) for name in record)


def test_additional_targets_take_the_fields_of_their_names_or_are_missed():
    compose = A.Compose(FLIP, additional_targets={"right": "image", "depth": "mask"})
    record = {"image": noise(3, 8, 9), "right": noise(3, 8, 9, seed=1), "depth": noise(8, 9)}
    moved = Augment(compose)(record)
    assert all(torch.equal(moved[name], record[name].flip(-1)) for name in record)
    renamed = {"image": record["image"], "right": record["right"], "d": record["depth"]}
    renamed["m"] = noise(8, 9, seed=2)
    assert torch.equal(Augment(compose, mask=["m", "d"])(renamed)["d"], moved["depth"])
    for name in ("right", "depth"):
        with pytest.raises(ValueError, match=f"additional targets \\['{name}'\\]"):
            Augment(compose)({key: value for key, value in record.items() if key != name})


@pytest.mark.parametrize(
    "options, advice",
    [
        ({"keypoint_params": A.KeypointParams("xy")}, "keypoints="),
        ({"bbox_params": A.BboxParams("coco")}, "boxes="),
        ({"additional_targets": {"more": "bboxes"}}, "'more' is of the kind"),
    ],
)
def test_a_declared_target_without_a_field_is_refused(options, advice):
    with pytest.raises(ValueError, match=advice):
        Augment(A.Compose(FLIP, **options))


@pytest.mark.parametrize(
    "name, argument", [("seg_mask", "mask"), ("objects/bbox", "boxes"), ("keypoints", "keypoints")]
)
def test_a_field_that_seems_left_behind_is_refused(name, argument):
    record, augment = {"image": noise(3, 8, 9), name: noise(8, 9)}, Augment(A.Compose(FLIP))
    for _ in range(2):
        with pytest.raises(ValueError, match=f"{name}.*{argument}=\\(\\)"):
            augment(record)
    augment({"image": record["image"], "attention_mask": noise(9)})
    Augment(A.Compose(FLIP), **{argument: ()})(record)
    Augment(A.Compose([A.ColorJitter()]))(record)


@pytest.mark.parametrize("label_fields", [None, ["names"]])
def test_keypoints_land_on_their_pixels_and_take_their_labels_along(label_fields):
    steps = [A.RandomCrop(12, 16), A.HorizontalFlip(), A.RandomRotate90()]
    compose = A.Compose(steps, keypoint_params=A.KeypointParams("xy", label_fields))
    augment = Augment(compose, keypoints="points", labels=() if label_fields else "names")
    augment, image, counts = pickle.loads(pickle.dumps(augment)), noise(1, 20, 30), set()
    points = torch.tensor([[x, y, image[0, y, x]] for x in (3, 14, 27) for y in (2, 10, 18)])
    record = {"image": image, "points": points, "names": [str(int(p[2])) for p in points]}
    for seed in range(20):
        moved = augment(record, np.random.default_rng(seed))
        found = [int(moved["image"][0, y, x]) for x, y, _ in moved["points"].long()]
        assert found == moved["points"][:, 2].tolist() == list(map(int, moved["names"]))
        counts.add(len(found))
    assert len(counts) > 1 and max(counts) < 9
    assert augment(record | {"points": points[:0], "names": []})["points"].shape == (0, 3)


def test_keypoints_in_two_fields_and_in_a_flat_one():
    compose = A.Compose(FLIP, keypoint_params=A.KeypointParams("xy"))
    record = {"image": noise(3, 20, 30), "x": torch.tensor([2.0, 5]), "y": torch.tensor([3.0, 4])}
    moved = Augment(compose, keypoints=["x", "y"])(record)
    assert (moved["x"].tolist(), moved["y"].tolist()) == ([27, 24], [3, 4])
    with pytest.raises(ValueError, match="where a point ends"):
        Augment(compose, keypoints="x")(record | {"x": torch.ones(6)})


def test_a_dropped_box_takes_its_group_of_keypoints_along():
    def augment(**options):
        params = A.BboxParams("pascal_voc"), A.KeypointParams("xy", **options)
        compose = A.Compose([A.Crop(0, 0, 10, 20), *FLIP], *params)
        return Augment(compose, boxes="boxes", keypoints="points", labels="ids")

    record = {"image": noise(3, 20, 30), "ids": torch.tensor([7, 8])}
    record["boxes"] = torch.tensor([[20.0, 0, 25, 5], [1, 1, 15, 9]])
    record["points"] = torch.tensor([[[21.0, 1, 2], [22, 2, 2]], [[2, 3, 1], [14, 5, 2]]])
    moved = augment(remove_invisible=False)(record)
    assert moved["ids"].tolist() == [8] and moved["points"].tolist() == [[[7, 3, 1], [-5, 5, 2]]]
    empty = {name: value if name == "image" else value[:0] for name, value in record.items()}
    assert augment(remove_invisible=False)(empty)["points"].shape == (0, 2, 3)
    with pytest.raises(ValueError, match="remove_invisible=False"):
        augment()(record)


def test_nested_fields_are_reached_and_the_record_stays_as_it_was():
    frames = noise(2, 3, 8, 10)
    encoded = [encode(frame.permute(1, 2, 0).numpy(), "PNG") for frame in frames]
    objects = {"bbox": torch.tensor([[1.0, 1, 4, 4]]), "label": torch.tensor([3])}
    record = {"steps": {"observation": {"image": encoded}}, "objects": objects}
    name, compose = "steps/observation/image", A.Compose(FLIP, A.BboxParams("pascal_voc"))
    moved = Augment(compose, image=name, boxes="objects/bbox", labels="objects/label")(record)
    assert torch.equal(moved["steps"]["observation"]["image"], frames.flip(3))
    assert moved["objects"]["bbox"].round().tolist() == [[6, 1, 9, 4]]
    assert record["steps"]["observation"]["image"] is encoded and objects["bbox"][0, 0] == 1
    for steps in (1, 2):
        record["steps"]["observation"]["image"] = encoded[:steps]
        decoded = Decode(field=name)(record)["steps"]["observation"]["image"]
        assert torch.equal(decoded, frames[:steps])


def test_decode_gives_frames_one_crop():
    decode = Decode(up.ImageFeature((16, 16), crop="random_resized", flip=True))
    first, second = decode({"image": [encode(picture())] * 2})["image"]
    assert torch.equal(first, second)


@pytest.mark.parametrize("mapper", [Decode(), Augment(A.Compose([A.NoOp()]))])
def test_a_hugging_face_image_column_is_decoded(tmp_path, mapper):
    rows = [{"bytes": encode(picture(8, 10), "PNG"), "path": None}] * 2
    pq.write_table(pa.table({"image": rows}), tmp_path / "a.parquet")
    (batch,) = up.ParquetPipe(tmp_path / "a.parquet", transform=mapper, batch_size=2)
    assert np.array_equal(batch["image"][1].permute(1, 2, 0), picture(8, 10))
    with pytest.raises(up.ParseError, match=r"only the path 'a\.png'"):
        mapper({"image": {"bytes": None, "path": "a.png"}})


def test_a_compose_is_a_transform(tmp_path):
    data = encode(picture(8, 10), "PNG")
    path = written(tmp_path / "a", {"label": 1, "photo": data, "mask": data})
    features = {"label": up.FixedLenFeature((), torch.int64), "mask": up.ImageFeature()}
    expected = up.vision.decode_image(data).flip(2)
    (record,) = up.ExamplePipe(
        path, features | {"photo": up.ImageFeature()}, transform=A.Compose(FLIP)
    )
    assert torch.equal(record["photo"], expected) and torch.equal(record["mask"], expected)
    (tmp_path / "a.png").write_bytes(data)
    ((_, image),) = up.FilePipe([tmp_path / "a.png"], transform=FLIP[0])
    assert torch.equal(image, expected)
    with pytest.raises(TypeError, match=r"Augment\(compose, image="):
        list(up.ExamplePipe(path, {"label": features["label"]}, transform=A.Compose(FLIP)))
    with pytest.raises(ValueError, match=r"Augment\(compose, boxes="):
        list(up.ExamplePipe(path, features, transform=A.Compose(FLIP, A.BboxParams("coco"))))


class Brighter(A.ImageOnlyTransform):
    def __init__(self, draw=None):
        super().__init__(p=1)
        self.draw = draw

    def apply(self, image, **params):
        return image + int(200 * (self.draw or self.py_random.random)())


@pytest.mark.parametrize("module", [random, np.random])
def test_draws_from_a_global_generator_are_the_records_own(module):
    augment, record = (
        Augment(A.Compose([Brighter(lambda: module.random())])),
        {"image": noise(3, 8, 9)},
    )
    a, b, c = (augment(record, np.random.default_rng(seed))["image"] for seed in (1, 1, 2))
    assert torch.equal(a, b) and not torch.equal(a, c)


def test_the_draws_of_another_thread_change_nothing():
    def draw_elsewhere(image, **params):
        thread = threading.Thread(target=random.random)
        thread.start()
        thread.join()
        return image

    augment = Augment(A.Compose([Brighter(), A.Lambda(draw_elsewhere, name="elsewhere")]))
    image = noise(3, 8, 9)
    expected = Augment(A.Compose([Brighter()]))({"image": image}, np.random.default_rng(1))
    for _ in range(12):
        moved = augment({"image": image}, np.random.default_rng(1))
        assert torch.equal(moved["image"], expected["image"])
