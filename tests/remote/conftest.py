import os
import platform
from contextlib import ExitStack

import pytest
import servers
from isolation import isolated


@pytest.fixture(autouse=True)
def no_other_server():
    with isolated():
        yield


@pytest.fixture(scope="session")
def started():
    """Gives a kind of server with no faults and an empty log. Each is started once."""
    running = {}
    with ExitStack() as stack:

        def server(kind):
            if kind == "s3" and not servers.program("weed"):
                # An Arm machine may find no build of it at conda-forge.
                is_needed = os.environ.get("CI") and platform.machine() == "x86_64"
                reason = "there is no SeaweedFS: scripts/test-servers.sh installs it"
                (pytest.fail if is_needed else pytest.skip)(reason)
            if kind not in running:
                running[kind] = stack.enter_context(servers.KINDS[kind]())
            running[kind].reset()
            return running[kind]

        yield server


def _fixture(name, *kinds):
    @pytest.fixture(name=name, params=kinds or None)
    def fixture(started, request):
        return started(request.param if kinds else name)

    return fixture


http, s3, gs, az, hf = map(_fixture, ("http", "s3", "gs", "az", "hf"))
server = _fixture("server", "https", "s3", "gs", "az", "hf")
blobs = _fixture("blobs", "https", "s3", "gs", "az")  # those without commits
store = _fixture("store", "s3", "gs", "az", "hf")  # those that list files with their statuses
