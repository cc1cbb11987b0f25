import json
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

LONG_SEARCH = "plan --cluster dgx-h100:128 --model llama-3.1-70b --seq-len 8192 --global-batch 4096 --top 10000 --json"


def catches(pid, number):
    mask = re.search(r"SigCgt:\s*(\w+)", Path(f"/proc/{pid}/status").read_text())[1]
    return int(mask, 16) >> (number - 1) & 1


def test_ctrl_c_ends_a_search_with_an_answer_and_by_the_signal():
    with subprocess.Popen([Path(sys.prefix, "bin/hopcast"), *LONG_SEARCH.split()], stdout=subprocess.PIPE) as search:
        while not catches(search.pid, signal.SIGINT):
            assert search.poll() is None
            time.sleep(0.01)
        search.send_signal(signal.SIGINT)
        assert json.load(search.stdout)["interrupted"]
    assert search.returncode == -signal.SIGINT
