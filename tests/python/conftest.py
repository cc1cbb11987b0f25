"""These test an installed hopcast; tools/test-install runs them on a wheel."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

PREFIX = Path(sys.prefix)


@pytest.fixture
def root():
    return Path(__file__).parents[2]


@pytest.fixture
def share():
    return PREFIX / "share"


@pytest.fixture
def command():
    """The JSON that the installed program prints."""
    return lambda line: json.loads(subprocess.check_output([PREFIX / "bin/hopcast", *line.split(), "--json"]))
