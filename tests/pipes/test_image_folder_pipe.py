import importlib.util
import pickle

import fsspec
import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader

import uringpipe as up

# In torchvision's order, where a folder's own files come before those of its subfolders.
NAMES = [
    ".hidden/1.png",
    "Zebra/10.PNG",
    "Zebra/9.bmp",
    "a/.b.png",
    "a/z.tiff",
    "a/b/1.png",
    "a/b-2/1.png",
    "a/b/c/1.png",
    "a-1/_temporary/1.ppm",
    "linked/1.png",
    "é [1]/1.png",
]
CLASSES = [".hidden", "Zebra", "a", "a-1", "linked", "é [1]"]
EXPECTED = [(n, CLASSES.index(name.split("/")[0])) for n, name in enumerate(NAMES)]


@pytest.fixture
def folder(tmp_path):
    root = tmp_path / "photos"
    (tmp_path / "elsewhere").mkdir()
    root.mkdir()
    (root / "linked").symlink_to(tmp_path / "elsewhere")
    for number, name in enumerate([*NAMES, "in no class.png", "a/other kind.gif"]):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (6, 4), (number, 0, 0)).save(root / name)
    return root


def seen(records):
    return [(int(record["image"][0, 0, 0]), int(record["label"])) for record in records]


def test_files_order_and_labels(folder, backend):
    pipe = up.ImageFolderPipe(f"{folder}/")
    assert pipe.classes == CLASSES and seen(pipe) == EXPECTED and isinstance(pipe, up.FilePipe)
    (batch,) = up.ImageFolderPipe(folder, up.ImageFeature((2, 3)), batch_size=99)
    assert batch["image"].shape == (11, 3, 2, 3) and batch["label"].dtype == torch.int64


@pytest.mark.torchvision
def test_against_torchvision(folder):
    if not importlib.util.find_spec("torchvision"):
        pytest.skip("torchvision is not installed")
    importlib.import_module("torchvision_import")
    from torchvision import datasets, transforms

    recipe = transforms.Compose([transforms.CenterCrop(2), transforms.ToTensor()])
    theirs = datasets.ImageFolder(folder, recipe)
    pipe = up.ImageFolderPipe(folder, up.ImageFeature(transform=recipe))
    assert pipe.classes == theirs.classes
    for record, (image, label) in zip(pipe, theirs, strict=True):
        assert np.allclose(record["image"], image) and record["label"] == label


def test_labels_follow_their_images(folder):
    pipe = up.ImageFolderPipe(folder, shuffle=True)
    assert sorted(seen(DataLoader(pipe, batch_size=None, num_workers=2))) == EXPECTED
    ranks = [pipe.replace(rank=rank, world_size=2, even_batches=False) for rank in range(2)]
    assert sorted(seen(ranks[0]) + seen(ranks[1])) == EXPECTED
    parts = pickle.loads(pickle.dumps(pipe)).split([7, 4])
    assert sorted(seen(parts[0]) + seen(parts[1])) == EXPECTED and parts[1].classes == CLASSES
    assert seen([pipe.as_map()[8]]) == [EXPECTED[8]]
    (folder / NAMES[2]).write_bytes(b"junk")
    with pytest.raises(up.ParseError, match=r"9\.bmp"):
        list(pipe)
    with pytest.warns(UserWarning, match="Skipped"):
        assert sorted(seen(pipe.replace(on_error="skip"))) == EXPECTED[:2] + EXPECTED[3:]


def test_a_transform_gets_a_pillow_image_with_its_label(folder):
    def crop(record):
        return record | {"image": record["image"].crop((0, 0, 2, 1 + int(record["label"])))}

    pipe = up.ImageFolderPipe(folder, up.ImageFeature(layout="pillow"), transform=crop)
    found = [(record["image"].getpixel((0, 0))[0], record["image"].size) for record in pipe]
    assert found == [(number, (2, 1 + label)) for number, label in EXPECTED]


def test_a_state_is_refused_once_the_labels_differ(folder):
    state = up.ImageFolderPipe(folder).state_dict()
    (folder / "linked/1.png").rename(folder / "a-1/_temporary/1.png")
    (folder / "linked").unlink()
    with pytest.raises(ValueError, match="files"):
        up.ImageFolderPipe(folder).load_state_dict(state)


def test_a_url(folder):
    system = fsspec.filesystem("memory")
    system.pipe({f"/classes/{name}": (folder / name).read_bytes() for name in NAMES})
    try:
        assert seen(up.ImageFolderPipe("memory://classes")) == EXPECTED
        system.pipe("/classes/b/notes.txt", b"")
        with pytest.raises(FileNotFoundError, match=r"classes \['b'\]"):
            up.ImageFolderPipe("memory://classes/")
    finally:
        system.rm("/classes", recursive=True)


def test_a_file_url_follows_links_as_a_path_does(folder):
    (folder / "a/b/loop").symlink_to(folder / "a")
    assert seen(up.ImageFolderPipe(f"file://{folder}")) == EXPECTED
    assert len(up.FilePipe(f"file://{folder}")) == len(up.FilePipe(folder))


def test_mistakes(folder):
    with pytest.raises(FileNotFoundError, match="No folders of classes"):
        up.ImageFolderPipe(folder / "Zebra")
    with pytest.raises(TypeError, match=r"ImageFeature\(transform="):
        up.ImageFolderPipe(folder, lambda image: image)
    with pytest.raises(TypeError, match="one path"):
        up.ImageFolderPipe([folder])
    (folder / "empty").mkdir()
    with pytest.raises(FileNotFoundError, match=r"No images .* in the classes \['empty'\]"):
        up.ImageFolderPipe(folder)
