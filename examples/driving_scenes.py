"""Reads nested protobuf messages, shaped like a motion forecasting data set, into padded tensors.

It needs `pip install grpcio-tools`, to make classes from driving.proto.
"""

import importlib
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from grpc_tools import protoc

import uringpipe as up

FIELDS = {
    "name": "name",
    "kinds": "agents.kind",
    "states": "agents.states.{x,y,heading,velocity_x,velocity_y}",
    "valid": "agents.states.valid",
    "is_lane": "map.lane",
    "lanes": "map.lane.polyline.{x,y,z}",
}


def scene_class(folder: Path) -> Any:
    """As `python -m grpc_tools.protoc -I. --python_out=FOLDER driving.proto`, and an import."""
    flags = [f"-I{Path(__file__).parent}", f"--python_out={folder}"]
    if protoc.main(["protoc", *flags, "driving.proto"]):
        raise SystemExit("driving.proto didn't compile")
    sys.path.append(str(folder))
    return importlib.import_module("driving_pb2").Scene


def fill(scene: Any, rng: np.random.Generator, agents: int, features: int, steps: int = 91) -> Any:
    """Agents that go straight and are seen for a while, on a map of straight lines."""
    scene.name = rng.bytes(8).hex()
    scene.times_s.extend(0.1 * np.arange(steps))
    for id in range(agents):
        agent = scene.agents.add(id=id, kind=int(rng.integers(1, 4)))
        (x, y), (vx, vy) = rng.uniform(-80, 80, 2), rng.uniform(-9, 9, 2)
        steady = {"z": 0.8, "length": 4.5, "width": 1.9, "velocity_x": vx, "velocity_y": vy}
        seen = range(rng.integers(steps // 4), steps - rng.integers(steps // 4))
        for step, t in enumerate(scene.times_s):
            place = {"x": x + vx * t, "y": y + vy * t, "heading": np.arctan2(vy, vx), **steady}
            agent.states.add(valid=step in seen, **(place if step in seen else {}))
    for id in range(features):
        feature, is_lane = scene.map.add(id=id), rng.random() < 0.9
        points = feature.lane.polyline if is_lane else feature.crossing.polygon
        start, end = rng.uniform(-80, 80, (2, 2))
        for x, y in np.linspace(start, end, rng.integers(10, 150)).tolist():
            points.add(x=x, y=y, z=0)
    return scene


def main(folder: Path) -> None:
    scene, rng = scene_class(folder), np.random.default_rng(0)
    with up.RecordWriter(folder / "scenes.tfrecord") as writer:
        for _ in range(24):
            agents, features = int(rng.integers(4, 20)), int(rng.integers(10, 40))
            writer.write(fill(scene(), rng, agents, features).SerializeToString())

    pipe = up.ProtoPipe(folder / "scenes.tfrecord", scene, FIELDS, batch_size=8, shuffle=True)
    for batch in pipe:
        states = batch["states"].padded(length=32)  # [scene, agent, step, 5]
        valid = batch["valid"].padded(False, length=32)
        # A map feature that is no lane has an empty polyline, so these two are aligned.
        polylines = batch["lanes"].padded()[batch["is_lane"].padded(False)]  # [lane, point, 3]
        speed = states[valid][:, 3:].norm(dim=1).mean()
        print(
            f"states {tuple(states.shape)}, lanes {tuple(polylines.shape)}, "
            f"mean speed {speed:.1f} m/s"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
