"""The emulator notices the faults that it is there to find, and passes the same code without them."""

import subprocess
import sys
from pathlib import Path

import pytest

FOLDER = Path(__file__).resolve().parent
UNSUPPORTED = 77
FAULTS = {
    "overrun": ["in overrun, block (0, 0), thread 63", "byte 256 of an allocation of 256", "faults.cu:"],
    "misaligned": ["a misaligned address"],
    "long_shift": ["a shift by too much"],
    "use_after_free": ["bad address"],
    "write_to_slack": ["just outside an allocation of 252 bytes"],
    "shared_overrun": ["thread 63: bad address"],
    "split_barrier": ["deadlock", "the barrier at faults.cu:"],
    "split_shuffle": ["deadlock", "others have left"],
    "endless": ["does not end"],
    "missing_barrier": ["wrong answer"],
    "missing_copy_wait": ["wrong answer"],
    "missing_stream_wait": ["wrong answer"],
    "pageable_source_reused": ["wrong answer"],
    "missing_interprocess_wait": ["wrong answer"],
}


@pytest.fixture(scope="module")
def environment():
    listed = subprocess.run([FOLDER.parent / "run", "sm_80", "env", "-0"], capture_output=True, text=True)
    if listed.returncode == UNSUPPORTED:
        pytest.skip(listed.stderr)
    assert listed.returncode == 0, listed.stderr
    settings = dict(line.split("=", 1) for line in listed.stdout.split("\0") if line)
    return settings | {"EMULATOR_CUDA_SOURCE": str(FOLDER / "faults.cu"), "EMULATOR_KERNEL_SECONDS": "1"}


def play(environment, case, how, delay_ms):
    command = [sys.executable, FOLDER / "player.py", case, how]
    settings = environment | {"EMULATOR_DELAY_MS": str(delay_ms)}
    played = subprocess.run(command, env=settings, capture_output=True, text=True, timeout=300)
    return played.stdout + played.stderr


@pytest.mark.parametrize("case", FAULTS)
def test_a_fault_shows_and_its_absence_does_not(environment, case):
    assert play(environment, case, "right", delay_ms=200) == "right\n"
    # So long that nothing runs unasked, however busy the machine.
    output = play(environment, case, "wrong", delay_ms=600_000)
    assert all(part in output for part in FAULTS[case]), output
