import json

import pytest

from uringpipe.cli import main


@pytest.fixture
def run(capsys):
    def run(*arguments, status=0):
        assert main(list(map(str, arguments))) == status
        out, err = capsys.readouterr()
        assert "Traceback" not in err and "\x1b" not in out + err
        return json.loads(out) if "--json" in arguments else out or err

    return run
