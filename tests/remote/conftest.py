import os
import platform

import pytest
import servers


@pytest.fixture(autouse=True, scope="session")
def no_other_server():
    with pytest.MonkeyPatch.context() as patch:
        for name, value in servers.ENVIRONMENT.items():
            patch.setenv(name, value)
        yield


@pytest.fixture(scope="session")
def nginx():
    assert servers.program("nginx"), "there is no nginx: run scripts/test-servers.sh"
    with servers.nginx() as server:
        yield server


@pytest.fixture(scope="session")
def seaweedfs():
    if not servers.program("weed"):
        # An Arm machine may find no build of it at conda-forge.
        is_needed = os.environ.get("CI") and platform.machine() == "x86_64"
        reason = "there is no SeaweedFS: scripts/test-servers.sh installs it with micromamba"
        (pytest.fail if is_needed else pytest.skip)(reason)
    with servers.seaweedfs() as server:
        yield server


@pytest.fixture
def http(nginx):
    nginx.proxy.reset()
    return nginx


@pytest.fixture
def s3(seaweedfs):
    seaweedfs.proxy.reset()
    return seaweedfs


@pytest.fixture(params=["http", "s3"])
def server(request):
    return request.getfixturevalue(request.param)
