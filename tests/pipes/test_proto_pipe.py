"""What ProtoPipe makes of paths, what it refuses, and that it is a pipe like the others."""

import copy
import gzip
import json
import pickle
import re
from itertools import islice

import numpy as np
import protos
import pytest
import torch
from data_sets import ID, batches, ids, numbered, plain, script, until_error, write
from pictures import encode, picture
from protos import FIXED32, GROUP, field
from torch.utils.data import DataLoader

import uringpipe as up

SOURCE = """
syntax = "proto2";
import "google/protobuf/timestamp.proto";
enum Kind { CAR = 1; BIKE = 2; }
message Point { optional double x = 1; optional float y = 2 [default = 0.1]; optional bool ok = 3; }
message Track { optional Kind kind = 1; repeated Point points = 2; repeated string tags = 3; }
message Camera { optional bytes image = 1; optional bytes mask = 2; }
message Root {
  optional int64 id = 1;
  optional string name = 2 [default = "nameless"];
  repeated Track tracks = 3;
  repeated Camera cameras = 4;
  map<string, sint32> counts = 5;
  optional Root inner = 6;
  repeated Root children = 7;
  repeated double times = 8;
  optional uint32 small = 9;
  optional fixed64 large = 10;
  optional sint32 signed = 11;
  optional google.protobuf.Timestamp time = 12;
}
"""
NESTED = {"id": "id", "points": "tracks.points.{x,y}", "tags": "tracks.tags"}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return protos.compiled(tmp_path_factory.mktemp("schema"), SOURCE)


def scene(root, id):
    tracks = [
        {"points": [{"x": id, "y": step} for step in range((id + n) % 4)], "tags": ["a"] * n}
        for n in range(id % 3)
    ]
    return root(id=id, tracks=tracks)


def file_of(tmp_path, *messages):
    payloads = [m if isinstance(m, bytes) else m.SerializeToString() for m in messages]
    return write(tmp_path / "data", payloads)


@pytest.fixture(scope="module")
def scenes(root, tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    for first in range(0, 90, 30):
        payloads = [scene(root, id).SerializeToString() for id in range(first, first + 30)]
        write(folder / f"part-{first}", payloads)
    return folder


def outline(value):
    if isinstance(value, dict):
        return {name: outline(each) for name, each in value.items()}
    if isinstance(value, up.Ragged):
        return "Ragged", outline(value.values)
    return (value.dtype, *value.shape) if torch.is_tensor(value) else type(value).__name__


def test_each_repeated_field_adds_an_axis(tmp_path, root):
    track = {"points": [{"x": 1}, {"y": 2}, {}], "tags": ["a"]}
    message = root(id=7, tracks=[track, {"kind": 2}], children=[{"tracks": [track]}], cameras=[{}])
    paths = ["id", "name", "tracks.kind", "tracks.points.{x,y}", "tracks.tags", "cameras.image"]
    paths += ["children.tracks.points.ok", "inner", "{small,large}"]
    file = file_of(tmp_path, message, root())
    record, empty = up.ProtoPipe(file, root, paths)
    assert list(outline(record).values()) == [
        *((torch.int64,), "str", (torch.int32, 2), ("Ragged", (torch.float64, 3, 2))),
        *(("Ragged", "list"), "list", ("Ragged", ("Ragged", (torch.bool, 3))), (torch.bool,)),
        (torch.uint64, 2),
    ]
    tenth = float(np.float32(0.1))
    assert list(plain(record).values()) == [
        *(7, "nameless", [1, 2], [[[1, tenth], [0, 2], [0, tenth]], []], [["a"], []], [b""]),
        *([[[False] * 3]], False, [0, 0]),
    ]
    assert outline(empty["tracks.points.{x,y}"]) == ("Ragged", (torch.float64, 0, 2))
    (batch,) = up.ProtoPipe(file, root, paths, batch_size=2)
    assert list(outline(batch).values())[:6] == [
        *((torch.int64, 2), "list", ("Ragged", (torch.int32, 2))),
        *(("Ragged", ("Ragged", (torch.float64, 3, 2))), ("Ragged", ("Ragged", "list"))),
        ("Ragged", "BytesColumn"),
    ]
    assert batch["tracks.points.{x,y}"].padded().shape == (2, 2, 3, 2)


@pytest.mark.parametrize(
    ("members", "dtype"),
    [
        ("inner, signed", torch.int32),
        ("id,signed", torch.int64),
        ("small,inner", torch.uint32),
        ("small,signed", torch.int64),
        ("time.seconds,time.nanos", torch.int64),
    ],
)
def test_braces_promote(tmp_path, root, members, dtype):
    message = root(id=-(2**40), signed=-3, small=2**32 - 1, inner={}, time={"seconds": 5})
    (record,) = up.ProtoPipe(file_of(tmp_path, message), root, {"all": f"{{{members}}}"})
    wanted = [protos.values_at(message, name.strip().split(".")) for name in members.split(",")]
    assert record["all"].dtype == dtype and record["all"].tolist() == wanted


@pytest.mark.parametrize(
    ("kind", "number", "dtype", "rounded"),
    [
        ("int64", -(2**53), torch.float64, -(2**53) - 1),
        ("fixed64", 2**63, torch.float64, 2**64 - 1),
        ("sint32", -(2**24), torch.float32, 2**24 + 1),
        ("fixed32", 2**31, torch.float32, 2**31 + 1),
    ],
)
def test_braces_never_round_an_integer(tmp_path, kind, number, dtype, rounded):
    text = f'syntax="proto3"; message Root {{ {kind} id = 1; float x = 2; }}'
    root = protos.compiled(tmp_path, text)
    file = file_of(tmp_path, root(id=number, x=0.5), root(id=rounded))
    records = iter(up.ProtoPipe(file, root, {"both": "{id,x}"}))
    both = next(records)["both"]
    assert both.dtype == dtype and both.tolist() == [number, 0.5]
    with pytest.raises(up.ParseError, match=r"record 1 .*'id'.*rounded.*path of its own"):
        next(records)


def test_braces_never_round_a_default(tmp_path):
    fields = "optional int32 id = 1 [default = 16777217]; optional float x = 2;"
    root = protos.compiled(tmp_path, f'syntax="proto2"; message Root {{ {fields} }}')
    with pytest.raises(ValueError, match=r"default of 'id'.*path of its own"):
        up.ProtoPipe(file_of(tmp_path, root()), root, ["{id,x}"])


def test_a_map_is_sorted_by_key_and_its_last_entry_wins(tmp_path, root):
    entries = [
        field(5, field(1, key) + field(2, 2 * n)) for n, key in enumerate([b"b", b"a", b"b"])
    ]
    file = file_of(tmp_path, b"".join(entries))
    (record,) = up.ProtoPipe(file, root, ["counts.key", "counts.value"])
    assert plain(record) == {"counts.key": ["a", "b"], "counts.value": [1, 2]}


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("tracks.point.x", r"Track has no field 'point' \(did you mean 'points'\?\); its fields"),
        ("Name", r"Root has no field 'Name' \(did you mean 'name'"),
        ("tracks.points.{x,z}", "Point has no field 'z'; its fields are x, y, ok"),
        ("id.x", "'id' is of type int64, so it has no field 'x'"),
        ("{id,name}", "only numbers, but 'name' is of type string"),
        ("{id,tracks.kind}", "'tracks' is repeated, so it must come before the braces"),
        ("{id,large}", "no type holds both"),
        ("inner." * 100 + "id", "more than 100 fields deep"),
        *((path, "names joined by dots") for path in ("", "a..b", "{}", "{inner}.id", "a/b")),
        (up.ImageFeature(key="cameras"), "this one is of type message"),
        (up.ImageFeature(key="cameras.{image}"), "no braces"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_wrong_path_is_refused_at_once(scenes, root, spec, cause):
    with pytest.raises(ValueError, match=f"^path '.*': .*{cause}"):
        up.ProtoPipe(scenes, root, {"it": spec})


def test_wrong_arguments(scenes, root):
    for message, fields, error, cause in [
        ("Root", ["id"], TypeError, "generated protobuf class"),
        (root.DESCRIPTOR.file, ["id"], TypeError, "that one holds Point, Track"),
        (root, "id", TypeError, "list of paths"),
        (root, [], ValueError, "fields has no path"),
        (root, ID, TypeError, "'id' must be a path"),
        (root, [up.ImageFeature()], TypeError, "needs a name"),
    ]:
        with pytest.raises(error, match=cause):
            up.ProtoPipe(scenes, message, fields)


def nested_groups(depth):
    return field(99, nested_groups(depth - 1), GROUP) if depth else b""


@pytest.mark.parametrize(
    ("payload", "cause"),
    [
        (
            field(3, field(2, b"\x09abc")),
            "field 'tracks.points.x', at byte 4 of the record, is",
        ),
        (field(3, b"\x12\x05a"), "field 'tracks.points', at byte 2 of"),
        (field(1, 1) + b"\x22\x05a", "field 'cameras', at byte 2 of .* so this is not a Root$"),
        (field(8, bytes(9)), "field 'times', at byte 0 of"),
        (b"\x08" + b"\xff" * 10 + b"\x01", "field 'id', at byte 0 of"),
        (field(3, b"\xf8\x01"), "the undeclared field 31 in 'tracks', at byte 2"),
        (field(3, b"\x00"), "a field's tag in 'tracks', at byte 2"),
        (b"\x0c", "field 'id', at byte 0 of"),
        (field(3, field(3, b"\xff")), "field 'tracks.tags', at byte 2 of the record, is not UTF-8"),
        (nested_groups(101), "the undeclared field 99, .* nests groups more than 100 deep"),
        (field(50, b"text"), "it is not a Root"),
        (field(3, field(50, 1)), "it is not a Root"),
        (field(9, 1) + field(3, bytes(4), FIXED32), "it is not a Root"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_a_record_that_does_not_parse(tmp_path, root, backend, payload, cause):
    file = file_of(tmp_path, scene(root, 5), payload, scene(root, 8))
    fields = NESTED | {"times": "times"}
    records, error = until_error(up.ProtoPipe(file, root, fields))
    assert ids(records) == [5] and isinstance(error, up.ParseError)
    assert re.match(rf"{file}: record 1 at byte offset \d+: {cause}", str(error))
    with pytest.warns(UserWarning, match="record 1"):
        (batch,) = up.ProtoPipe(file, root, fields, batch_size=3, on_error="skip")
    sound = up.ProtoPipe(file, root, fields, batch_size=2, records=[0, 2])
    assert [plain(batch)] == plain(list(sound))


def test_records_without_the_chosen_fields_are_still_of_the_type(tmp_path, root):
    newer = field(2, b"name") + field(50, 1)
    file = file_of(tmp_path, b"", root(small=1), root(tracks=[{}]), root(inner={}), newer)
    assert ids(up.ProtoPipe(file, root, ["id"])) == [0] * 5


@pytest.mark.parametrize("path", ["id", "name", "tracks.kind", "times"])
def test_examples_do_not_pass_for_empty_messages(tmp_path, root, path):
    with pytest.raises(up.ParseError, match=r"record 0 .*not a Root.*which ExamplePipe reads"):
        next(iter(up.ProtoPipe(numbered(tmp_path, [3]), root, [path])))


def test_other_messages_are_sent_here(scenes):
    with pytest.raises(up.ParseError, match="ProtoPipe reads other protobufs"):
        list(up.ExamplePipe(scenes, ID))
    assert "ProtoPipe" in script("from uringpipe.cli import main; main()", "inspect", scenes).stdout


def test_what_is_not_chosen_is_not_looked_into(tmp_path, root):
    file = file_of(tmp_path, field(1, 3) + field(3, b"\xff\xff") + field(2, b"\xff"))
    assert ids(up.ProtoPipe(file, root, ["id"])) == [3]


def test_the_deepest_path(tmp_path, root):
    payload = field(1, 9)
    for _ in range(99):
        payload = field(6, payload)
    (record,) = up.ProtoPipe(file_of(tmp_path, payload), root, {"id": "inner." * 99 + "id"})
    assert record["id"] == 9


@pytest.mark.parametrize(
    ("path", "element_bytes"), [("children.{id,id,id,id}", 32), ("children.name", 16 + 8)]
)
def test_defaults_count_towards_max_record_bytes(tmp_path, root, path, element_bytes):
    file = file_of(tmp_path, field(7, b"") * 1000, field(7, b"") * 1001)
    records, error = until_error(
        up.ProtoPipe(file, root, [path], max_record_bytes=1000 * element_bytes)
    )
    assert [len(record[path]) for record in records] == [1000]
    assert re.search(r"record 1 .*'children', at byte 2000 .* max_record_bytes=", str(error))


@pytest.mark.parametrize("batch_size", [None, 4])
def test_columns_that_outgrow_their_records_stay_within_the_channel(tmp_path, root, batch_size):
    file = file_of(tmp_path, *[field(7, b"") * 1000] * 600)  # 2 KB, which become 64 KB
    options = {"batch_size": batch_size, "channel_bytes": 4 << 20, "threads": 32}
    pipe = up.ProtoPipe(file, root, ["children.{id,id,id,id,id,id,id,id}"], **options)
    for _ in range(5):
        assert sum(1 for _ in pipe) == 600 // (batch_size or 1)
        assert pipe.stats().max_channel_bytes < 5 << 20  # the last group may be misjudged


@pytest.mark.parametrize(
    "options",
    [
        {"shuffle": True, "shuffle_bytes": 4096, "seed": 3},
        {"shuffle": "global", "threads": 3},
        {"records": [80, 2, 2, 41]},
        {"rank": 1, "world_size": 4, "shuffle": True},
        {"index": False, "drop_last": True, "channel_bytes": 1 << 16},
    ],
    ids=str,
)
def test_it_reads_what_a_record_pipe_reads(scenes, root, backend, options):
    ours = up.ProtoPipe(scenes, root, NESTED, batch_size=7, **options)
    payloads = up.RecordPipe(scenes, batch_size=7, **options)
    for _ in range(2):
        wanted = [list(map(root.FromString, batch)) for batch in payloads]
        for batch, messages in zip(ours, wanted, strict=True):
            assert batch["id"].tolist() == [message.id for message in messages]
            assert plain(batch["points"]) == [
                [[[p.x, p.y] for p in track.points] for track in m.tracks] for m in messages
            ]


def test_compressed_files_and_paths_from_a_datapipe(tmp_path, root):
    path = write(tmp_path / "data", [field(1, id) for id in range(9)], gzip.compress)
    paths = torch.utils.data.datapipes.iter.IterableWrapper([str(path)])
    assert ids(paths.read_protos(root, ["id"])) == list(range(9))


def test_resume_and_copies(scenes, root):
    pipe = up.ProtoPipe(scenes, root, NESTED, batch_size=8, shuffle=True)
    resumed, copies = pipe.replace(), [copy.deepcopy(pipe), pickle.loads(pickle.dumps(pipe))]
    first = batches(islice(pipe, 4))
    resumed.load_state_dict(json.loads(json.dumps(pipe.state_dict())))
    assert [first + batches(resumed)] * 2 == list(map(batches, copies))


@pytest.mark.parametrize(("start", "batch_size"), [("fork", None), ("spawn", 30)])
def test_workers(scenes, root, start, batch_size):
    pipe = up.ProtoPipe(scenes, root, NESTED, batch_size=batch_size)
    workers = {"num_workers": 2 if start == "fork" else 1, "multiprocessing_context": start}
    found = sorted(DataLoader(pipe, batch_size=None, **workers), key=lambda item: ids([item]))
    assert plain(found) == plain(list(pipe)) and outline(found[2]) == outline(list(pipe)[2])


def test_random_access_and_origins(scenes, root):
    pipe = up.ProtoPipe(scenes, root, {"number": up.OriginFeature(), **NESTED})
    dataset, records = pipe.as_map(), list(pipe)
    assert plain([dataset[41], *dataset.__getitems__([89, 2])]) == plain(
        [records[41], records[89], records[2]]
    )
    assert outline(dataset[41]) == outline(records[41]) and next(iter(records[0])) == "number"
    assert [record["number"] for record in records] == list(range(90))


@pytest.mark.parametrize("size", [1, 9])
def test_records_are_batched_again_as_they_were(scenes, root, size):
    fields = {**NESTED, "x": "children.tracks.points.x"}
    wanted = list(up.ProtoPipe(scenes, root, fields, batch_size=size))
    for pipe in (
        up.ProtoPipe(scenes, root, fields, batch_size=size, transform=lambda record: record),
        up.rebatch(up.ProtoPipe(scenes, root, fields), size),
        up.rebatch(up.ProtoPipe(scenes, root, fields), size, transform=lambda record: record),
    ):
        found = list(pipe)
        assert plain(found) == plain(wanted) and outline(found[0]) == outline(wanted[0])


def test_rebatch_keeps_lists_ragged_that_happen_to_be_even(scenes, root):
    pipe = up.ProtoPipe(scenes, root, {**NESTED, "kinds": "tracks.kind"}, records=[2, 5])
    (batch,) = up.rebatch(pipe, 2)
    assert outline(batch["kinds"]) == ("Ragged", (torch.int32, 4))


def test_a_loader_lists_the_raggeds_of_records(scenes, root):
    pipe = up.ProtoPipe(scenes, root, NESTED, records=range(3))
    for dataset in (pipe, pipe.as_map()):
        (batch,) = DataLoader(dataset, batch_size=3)
        assert ids([batch]) == [0, 1, 2] and isinstance(batch["points"][2], up.Ragged)
        assert plain(batch["points"]) == [plain(record["points"]) for record in pipe]


def test_images(tmp_path, root):
    jpeg, png = encode(picture()), encode(picture(), "PNG")
    with up.RecordWriter(tmp_path / "examples") as writer:
        for count in (2, 0, 1):
            writer.write({"image": [jpeg] * count, "mask": [png] * count} if count else {"id": 1})
    messages = [root(cameras=[{"image": jpeg, "mask": png}] * count) for count in (2, 0, 1)]

    def feature(key):
        return up.ImageFeature((8, 8), crop="random_resized", flip=True, key=key)

    ours = {name: feature(f"cameras.{name}") for name in ("image", "mask")}
    theirs = {name: up.VarLenFeature(feature(name)) for name in ours}
    (batch,) = up.ProtoPipe(file_of(tmp_path, *messages), root, ours, batch_size=3)
    assert outline(batch["image"]) == ("Ragged", (torch.uint8, 3, 3, 8, 8))
    assert [plain(batch)] == plain(
        list(up.ExamplePipe(tmp_path / "examples", theirs, batch_size=3))
    )


def test_an_absent_image_is_an_error(tmp_path, root):
    file = file_of(tmp_path, root(cameras=[{"mask": b"x"}]))
    with pytest.raises(up.ParseError, match=r"record 0 .*'cameras\.image'"):
        list(up.ProtoPipe(file, root, {"cameras.image": up.ImageFeature((8, 8))}))


def test_a_pickled_pipe_needs_no_protobuf(tmp_path, scenes, root):
    (tmp_path / "pipe").write_bytes(pickle.dumps(up.ProtoPipe(scenes, root, NESTED, batch_size=4)))
    code = """
        import pickle, sys
        batch = next(iter(pickle.load(open("pipe", "rb"))))
        print(batch["id"].tolist(), [name for name in sys.modules if "protobuf" in name])
    """
    assert script(code, cwd=tmp_path).stdout == "[0, 1, 2, 3] []\n"
