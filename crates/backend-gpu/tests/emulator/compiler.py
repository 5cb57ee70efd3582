"""Build the emulator's libraries with g++, and print where the result is. Results are cached by their inputs.

compiler.py               the runtime, as a folder with the libraries of both vendors
compiler.py SOURCE CARD   a module of kernels, for a card such as gfx942 or sm_80
"""

import fcntl
import hashlib
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

FOLDER = Path(__file__).resolve().parent
COMPILER = ["g++", "-march=x86-64-v3", "-shared", "-fPIC", "-fvisibility=hidden", "-pipe"]
RUNTIME_OPTIONS = ["-std=c++20", "-O1", "-Wall", "-Werror", "-pthread"]
KERNEL_OPTIONS = [
    *["-std=c++17", "-O1", "-finline-functions", "-g1", "-w", "-fmax-errors=5"],
    *["-fno-strict-aliasing", "-fno-math-errno", "-fno-exceptions", "-fno-gnu-unique"],
    # Cards fuse multiplications and additions.
    *["-fexpensive-optimizations", "-ffp-contract=fast"],
    # What a card would fault on or get wrong, and this processor would let pass.
    *["-fsanitize=alignment,bounds,shift-exponent", "-fsanitize-undefined-trap-on-error"],
    # Fibers switch stacks, and the only zeroed statics must be shared memory.
    *["-fcf-protection=none", "-nostartfiles"],
]
LIBRARIES = [
    "amd/lib/libamdhip64.so.7",
    "amd/lib/libhiprtc.so.7",
    "amd/lib/librocblas.so.5",
    "nvidia/libcuda.so.1",
]
AMD_CARDS = ["gfx942", "gfx1100"]

STRING = r'"(?:[^"\\]|\\.)*"'
ASM = re.compile(rf"\basm\s*(?:volatile\s*)?\(((?:\s*{STRING})+)((?:{STRING}|[^;\"])*)\)\s*;")
KERNEL = re.compile(r"__global__\s+void\s+(?:__launch_bounds__\((.*?)\)\s+)?(\w+)\(")
DYNAMIC_SHARED = re.compile(r"extern\s+__shared__\s+(?:__align__\(\w+\)\s+)?([\w ]+?)\s+(\w+)\[\];")


def cached(inputs: Iterable[str], build: Callable[[Path], None]) -> Path:
    """Return a folder that `build` has filled. Processes that want the same one wait for the first."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "truenear-emulator"
    cache.mkdir(parents=True, exist_ok=True)
    version = subprocess.check_output(["g++", "--version"], text=True)
    texts = [version, Path(__file__).read_text(), (FOLDER / "module.h").read_text(), *inputs]
    folder = cache / hashlib.sha256("\0".join(texts).encode()).hexdigest()[:24]
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            partial = folder.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            build(partial)
            partial.rename(folder)
    return folder


def texts_in(name: str) -> list[str]:
    return [path.read_text() for path in sorted((FOLDER / name).iterdir())]


def run_compiler(options: list[str], source: str, output: Path) -> None:
    subprocess.run([*COMPILER, *options, "-x", "c++", "-", "-o", output], input=source, text=True, check=True)


def build_runtime(folder: Path) -> None:
    source = "".join(f'#include "{path}"\n' for path in sorted((FOLDER / "runtime").glob("*.cc")))
    run_compiler(RUNTIME_OPTIONS, source, folder / "runtime.so")
    # The loader sees that these are one file, so they share their state.
    for library in LIBRARIES:
        (folder / library).parent.mkdir(parents=True, exist_ok=True)
        (folder / library).hardlink_to(folder / "runtime.so")
    tensile = folder / "amd/lib/rocblas/library"
    tensile.mkdir(parents=True)
    for name in ["TensileLibrary.dat", *(f"Kernels-{card}.hsaco" for card in AMD_CARDS)]:
        (tensile / name).write_text("stand-in")


def as_call(statement: re.Match[str]) -> str:
    """Turn an `asm` statement into a call of a function in device/nvidia.h, on as many lines."""
    text = "".join(part[1:-1] for part in re.findall(STRING, statement[1]))
    instructions = re.sub(r"\\[nt]|[{}]|@!?\w+", " ", text).split(";")
    opcodes = [words[0] for words in map(str.split, instructions) if words and words[0] != ".reg"]
    words = re.findall(r"\w+", opcodes[0]) if len(opcodes) == 1 else [code.split(".")[0] for code in opcodes]
    # Without its constraint an operand is an expression in brackets, and a clobber is nothing.
    operands = re.sub(rf"[:,\s]*{STRING}\s*(\(?)", lambda found: found[1] and ", (", statement[2])
    operands = operands.replace("\n", " ").strip(":, ")
    return f"emulator::ptx::{'_'.join(words)}({operands});" + "\n" * statement[0].count("\n")


def translate(source: Path, card: str) -> str:
    """Return the kernels as C++."""
    if card in AMD_CARDS:
        header, macros = "amd.h", {"__HIP__": "1", f"__GFX{card[3:-2]}__": "1"}
    else:
        header, macros = "nvidia.h", {"__CUDA_ARCH__": f"{card.removeprefix('sm_')}0"}
    options = ["-E", "-I.", "-xc++", "-std=c++17", *(f"-D{name}={value}" for name, value in macros.items())]
    text = subprocess.check_output(["g++", *options, source.name], cwd=source.parent, text=True)
    text = ASM.sub(as_call, text)
    text = DYNAMIC_SHARED.sub(r"\1* const \2 = reinterpret_cast<\1*>(emulator::state.dynamic_shared);", text)
    for bounds, name in KERNEL.findall(text):
        arguments = ", ".join(filter(None, [f'"{name}"', bounds]))
        text += f"EXPORT const Kernel kernel_{name} = emulator::Entry<{name}>::describe({arguments});\n"
    defines = "".join(f"#define {name} {value}\n" for name, value in macros.items())
    # The kernels' names must not meet the C library's, or the emulator's.
    return f'{defines}#include "{header}"\nnamespace kernels {{\n{text}}}\n'


def build_module(source: Path, card: str) -> Path:
    text, options = translate(source, card), [*KERNEL_OPTIONS, f"-I{FOLDER / 'device'}"]
    folder = cached([text, *texts_in("device")], lambda to: run_compiler(options, text, to / "kernels.so"))
    return folder / "kernels.so"


def main(arguments: list[str]) -> None:
    if arguments:
        source, card = arguments
        print(build_module(Path(source), card))
    else:
        print(cached(texts_in("runtime"), build_runtime))


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except subprocess.CalledProcessError:
        sys.exit("emulator: g++ failed")
