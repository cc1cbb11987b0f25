"""What cannot be captured is an error with the script's line, and costs the user nothing."""

import os
import subprocess
import sys
from contextlib import nullcontext

import pytest
from hopcast.capture.job import CaptureError


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("torch.unique(torch.randn(8192, device='cuda'))", "line 5: the shape that aten._unique2.default returns"),
        ("torch.cuda.CUDAGraph()", "line 5: CUDA graphs cannot be captured"),
        ("dist.recv(torch.ones(1, device='cuda'))", "line 5: a receive from any rank cannot be captured"),
        ("torch.ones(8, 8, device='cuda') @ torch.ones(8, 8)", "line 5: .* on the GPU and on the CPU"),
        ("torch.ones(8, 4, device='cuda') @ torch.ones(8, 8, device='cuda')", "line 5: RuntimeError"),
        ("import no_such_package", "line 5: ModuleNotFoundError"),
        ("dist.recv(torch.zeros(1, dtype=int), 1 - dist.get_rank())", "wait for each other for ever"),
        ("import ctypes; ctypes.string_at(torch.ones(1, device='cuda').data_ptr(), 4)", "rank 0 died"),
        ("try: torch.cuda.CUDAGraph()\nexcept Exception: pass", "line 5: CUDA graphs"),
        (
            "import threading; threading.Thread(target=lambda: torch.ones(1).cuda()).start(); threading.Event().wait()",
            "line 5: only the main thread",
        ),
        ("w = torch.ones(1, requires_grad=True)\nwhile True: w.sum().backward()", "does nothing on a GPU"),
        ("pass", "the script ended after no training step"),
    ],
)
def test_an_error_names_its_cause_and_leaves_no_files(captured, tmp_path, line, message):
    with pytest.raises(CaptureError, match=message):
        captured(line)
    assert [path.name for path in tmp_path.iterdir()] == ["train.py"]


def test_an_operator_without_shapes_is_named(captured):
    with pytest.raises(CaptureError, match=r"line 7: .*mine::twice.*register_fake"):
        captured("""
            @torch.library.custom_op("mine::twice", mutates_args=())
            def twice(x: torch.Tensor) -> torch.Tensor: return 2 * x
            twice(torch.ones(8, device="cuda"))
            """)


SAVING = """
    model = nn.Linear(8, 8, device="cuda")
    optimizer = torch.optim.SGD(model.parameters())
    os.chdir(os.path.dirname(__file__))
    while True:
        {}
        model(torch.ones(8, device="cuda")).sum().backward()
        optimizer.step()
    """


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("torch.save(model.state_dict(), 'old.pt')", None),
        ("torch.save(model.state_dict(), 'a'); os.replace('a', 'b'); model.load_state_dict(torch.load('b'))", None),
        ("torch.save(model.state_dict(), open('old.pt', 'wb'))", "line 9: the script would overwrite old.pt"),
        ("torch.save(model.state_dict(), 'a'); os.replace('a', 'old.pt')", "would overwrite old.pt"),
        ("os.remove('old.pt')", "would delete old.pt"),
    ],
)
def test_a_checkpoint_on_disk_is_left_as_it_was_and_no_new_one_stays(captured, tmp_path, line, message):
    checkpoint = tmp_path / "old.pt"
    checkpoint.write_text("a month of training")
    os.utime(checkpoint, (0, 0))
    with pytest.raises(CaptureError, match=message) if message else nullcontext():
        captured(SAVING.format(line))
    assert checkpoint.read_text() == "a month of training"
    assert {path.name for path in tmp_path.iterdir() if path.is_file()} == {"old.pt", "train.py"}


def test_a_folder_that_has_files_is_refused(tmp_path):
    script = tmp_path / "train.py"
    script.write_text("")
    command = [sys.executable, "-m", "hopcast.capture", "--ranks", "2", "--output", tmp_path, script]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 2 and "is not an empty folder" in result.stderr
