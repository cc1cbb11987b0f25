"""These test an installed hopcast with PyTorch; tools/test-install runs them on a wheel."""

import itertools
import textwrap

import pytest
from hopcast.capture.job import Job
from hopcast.capture.launcher import capture

OPENING = """\
import os, torch, torch.distributed as dist
from torch import nn
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
"""


@pytest.fixture
def captured(tmp_path):
    """Gives the folder of a script's capture. The script's own lines begin at line 5."""
    numbers = itertools.count()

    def run(body, ranks=2):
        script = tmp_path / "train.py"
        script.write_text(OPENING + textwrap.dedent(body).lstrip("\n"))
        output = tmp_path / f"run{next(numbers)}"
        capture(Job(str(script), False, [], ranks, min(ranks, 8), output))
        return output

    return run
