"""What the last release offered from Python still works. tests/released/ holds the program to the same record."""

import inspect
import json
import keyword
from collections import defaultdict

import hopcast
import pytest

# A function always returns the JSON, and help() describes it.
FLAGS_WITHOUT_A_KEYWORD = {"help", "json"}
RELEASED_COMMANDS = 15


def released_keywords(root):
    """By command."""
    keywords = defaultdict(set)
    for entry in json.loads((root / "tests/released/offered.json").read_text())["--describe"]:
        command, flag = entry.split(" --")
        if flag not in FLAGS_WITHOUT_A_KEYWORD:
            keywords[command].add(f"{flag}_" if keyword.iskeyword(flag) else flag)
    return keywords


def test_every_released_function_takes_its_released_keywords(root):
    released = released_keywords(root)
    assert len(released) == RELEASED_COMMANDS
    for command, keywords in released.items():
        lost = keywords - inspect.signature(getattr(hopcast, command)).parameters.keys()
        assert not lost, command


def test_the_released_error_and_warning_are_raised_and_keep_their_bases():
    assert issubclass(hopcast.InputError, ValueError)
    assert issubclass(hopcast.InputWarning, UserWarning)
    with pytest.raises(hopcast.InputError):
        hopcast.collective(cluster="no-such-preset")
    with pytest.warns(hopcast.InputWarning):
        hopcast.collective(cluster={"gpu": "h100-sxm", "nccl_env": {"NCCL_UNHEARD_OF": 1}}, sizes="1M")
