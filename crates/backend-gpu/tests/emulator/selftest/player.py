"""Plays one case for test_emulator.py, rightly or wrongly, through the CUDA driver's calls."""

import ctypes
import subprocess
import sys
from ctypes import byref, c_size_t, c_uint, c_void_p

Words = c_uint * 64


class Handle(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_ubyte * 64)]


class Card:
    def __init__(self):
        self.driver = ctypes.CDLL("libcuda.so.1")
        self.call("cuCtxSetCurrent", self.make("cuDevicePrimaryCtxRetain", 0))
        self.stream = self.make("cuStreamCreate", 1)

    def call(self, name, *arguments):
        assert getattr(self.driver, name)(*arguments) == 0, name

    def make(self, name, *arguments, kind=c_void_p):
        made = kind()
        self.call(name, byref(made), *arguments)
        return made

    def counting_words(self):
        words = self.make("cuMemAlloc_v2", c_size_t(256))
        self.call("cuMemcpyHtoD_v2", words, Words(*range(64)), c_size_t(256))
        return words

    def launch(self, name, words, is_wrong):
        module = self.make("cuModuleLoadData", b".target sm_80")
        function, flag = self.make("cuModuleGetFunction", module, name.encode()), c_uint(is_wrong)
        arguments = (c_void_p * 2)(ctypes.addressof(words), ctypes.addressof(flag))
        self.call("cuLaunchKernel", function, 1, 1, 1, 64, 1, 1, 256, self.stream, arguments, None)

    def print_verdict(self, words, stream):
        read = Words()
        self.call("cuMemcpyDtoHAsync_v2", read, words, c_size_t(256), stream)
        self.call("cuStreamSynchronize", stream)
        print("right" if list(read) == list(range(64))[::-1] else "wrong answer")


def play(case, is_wrong):
    card = Card()
    words = card.counting_words()
    if case == "missing_stream_wait":
        other, event = card.make("cuStreamCreate", 1), card.make("cuEventCreate", 2)
        card.launch("overrun", words, False)
        card.call("cuEventRecord", event, card.stream)
        if not is_wrong:
            card.call("cuStreamWaitEvent", other, event, 0)
        card.print_verdict(words, other)
    elif case == "pageable_source_reused":
        source = Words(*reversed(range(64)))
        card.call("cuMemcpyHtoDAsync_v2", words, source, c_size_t(256), card.stream)
        if not is_wrong:
            card.call("cuStreamSynchronize", card.stream)
        source[0] = 0
        card.print_verdict(words, card.stream)
    elif case in ("use_after_free", "write_to_slack"):
        spare = card.make("cuMemAlloc_v2", c_size_t(252 if is_wrong else 256))
        if is_wrong and case == "use_after_free":
            card.call("cuMemFree_v2", spare)
        card.launch("overrun", spare, False)
        card.call("cuMemFree_v2", spare)
        card.launch("overrun", words, False)
        card.print_verdict(words, card.stream)
    elif case == "missing_interprocess_wait":
        event = card.make("cuEventCreate", 2 | 4)
        handles = [
            card.make("cuIpcGetMemHandle", words, kind=Handle),
            card.make("cuIpcGetEventHandle", event, kind=Handle),
        ]
        command = [sys.executable, __file__, *(bytes(handle).hex() for handle in handles), "peer"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as peer:
            peer.stdout.readline()
            if not is_wrong:
                card.call("cuStreamWaitEvent", card.stream, event, 0)
            card.print_verdict(words, card.stream)
    else:
        card.launch(case, words, is_wrong)
        card.print_verdict(words, card.stream)


def play_peer(*handles):
    card = Card()
    memory, event = (Handle.from_buffer_copy(bytes.fromhex(handle)) for handle in handles)
    card.launch("overrun", card.make("cuIpcOpenMemHandle_v2", memory, 1), False)
    card.call("cuEventRecord", card.make("cuIpcOpenEventHandle", event), card.stream)
    print("recorded", flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    sys.exit(
        play_peer(*sys.argv[1:3]) if sys.argv[-1] == "peer" else play(sys.argv[1], sys.argv[2] == "wrong")
    )
