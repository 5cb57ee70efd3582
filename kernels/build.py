#!/usr/bin/env python3
"""Compile the CUDA kernels to the PTX that the server embeds.

    build.py           regenerate kernels/ptx/
    build.py --check   fail if that PTX is stale, or if the kernels do not assemble cleanly for each card

It needs the NVRTC of kernels/requirements.txt, and no GPU.
"""

import argparse
import ctypes
import importlib.metadata
import platform
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

FOLDER = Path(__file__).resolve().parent
# Each is a source and an architecture.
Target = tuple[str, str]
EMBEDDED = [("nvidia.cu", "75"), ("nvidia.cu", "80"), ("hopper.cu", "90a")]
ASSEMBLED = [*EMBEDDED, ("nvidia.cu", "90")]
# The server sets the stack size to zero, which saves hundreds of megabytes on a large card.
USES_STACK = re.compile(r"properties for (\w+)\n.* [1-9]\d* bytes stack frame")


class CompileError(Exception):
    """NVRTC refused the kernels."""


def load_nvrtc() -> ctypes.CDLL:
    package = importlib.metadata.distribution("nvidia-cuda-nvrtc-cu12")
    libraries = Path(str(package.locate_file("nvidia/cuda_nvrtc/lib")))
    # NVRTC opens its builtins by name, and finds them only if they are loaded already.
    ctypes.CDLL(str(next(libraries.glob("libnvrtc-builtins.so.*"))), mode=ctypes.RTLD_GLOBAL)
    return ctypes.CDLL(str(libraries / "libnvrtc.so.12"))


def strings(values: list[bytes]) -> "ctypes.Array[ctypes.c_char_p]":
    return (ctypes.c_char_p * len(values))(*values)


def compile_kernels(name: str, options: list[str]) -> tuple[str, str]:
    """Return the PTX and the compiler's log."""
    nvrtc, program = load_nvrtc(), ctypes.c_void_p()
    headers = sorted(FOLDER.rglob("*.cuh"))
    texts = strings([header.read_bytes() for header in headers])
    names = strings([bytes(header.relative_to(FOLDER)) for header in headers])
    source = (FOLDER / name).read_bytes()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, name.encode(), len(headers), texts, names)
    flags = strings([option.encode() for option in ("--std=c++17", *options)])
    status = nvrtc.nvrtcCompileProgram(program, len(flags), flags)

    def fetch(what: str) -> str:
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value + 1)
        getattr(nvrtc, f"nvrtcGet{what}")(program, buffer)
        return buffer.value.decode()

    if status != 0:
        raise CompileError(fetch("ProgramLog"))
    return fetch("PTX"), fetch("ProgramLog")


def generate(target: Target) -> str:
    return compile_kernels(target[0], [f"--gpu-architecture=compute_{target[1]}"])[0]


def assemble(target: Target) -> str:
    """Return the assembler's report of registers and shared memory."""
    return compile_kernels(target[0], [f"--gpu-architecture=sm_{target[1]}", "--ptxas-options=-v"])[1]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--check", action="store_true")
    parser.add_argument("--report", choices=[sm for _, sm in ASSEMBLED], help="print each kernel's resources")
    arguments = parser.parse_args()
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        print("kernels: SKIPPED, since this release of NVRTC runs only on x86-64 Linux")
        return 0 if arguments.check else 1
    if arguments.report:
        print(assemble(next(target for target in ASSEMBLED if target[1] == arguments.report)))
        return 0
    with ProcessPoolExecutor() as pool:
        assembling = pool.map(assemble, ASSEMBLED if arguments.check else ())
        for (_, architecture), ptx in zip(EMBEDDED, pool.map(generate, EMBEDDED), strict=True):
            path = FOLDER / "ptx" / f"compute_{architecture}.ptx"
            if not arguments.check:
                path.write_text(ptx)
            elif path.read_text() != ptx:
                print(f"kernels: {path.name} is stale; run kernels/build.py", file=sys.stderr)
                return 1
        for (_, architecture), report in zip(ASSEMBLED, assembling, strict=False):
            if spilling := USES_STACK.findall(report):
                print(f"kernels: on sm_{architecture}, {', '.join(spilling)} spill(s)", file=sys.stderr)
                return 1
            print(f"kernels: sm_{architecture} assembles with no spills")
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except CompileError as error:
        sys.exit(str(error))
