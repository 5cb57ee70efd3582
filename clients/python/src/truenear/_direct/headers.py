"""HPACK (RFC 7541) without a dynamic table, which the connection's settings forbid."""

from collections.abc import Iterable, Iterator

# The Huffman code is canonical, so its symbols by length define it. A header holds no others that are longer.
_SYMBOLS = {
    5: "012aceiost",
    6: " %-./3456789=A_bdfghlmnpru",
    7: ":BCDEFGHIJKLMNOPQRSTUVWYjkqvwxyz",
    8: "&*,;XZ",
    10: '!"()?',
    11: "'+|",
    12: "#>",
    13: "\0$@[]~",
    14: "^}",
    15: "<`{",
    19: "\\",
}


def _codes() -> Iterator[tuple[str, str]]:
    code = previous = 0
    for length, symbols in _SYMBOLS.items():
        code, previous = code << length - previous, length
        for symbol in symbols:
            yield f"{code:0{length}b}", symbol
            code += 1


_CODES = dict(_codes())


def encode(headers: Iterable[tuple[str, str]]) -> bytes:
    """As plain literals."""
    block = bytearray()
    for header in headers:
        block.append(0)
        for text in header:
            block.append(min(len(text), 0x7F))
            if (rest := len(text) - 0x7F) >= 0:
                while rest > 0x7F:
                    block.append(rest & 0x7F | 0x80)
                    rest >>= 7
                block.append(rest)
            block += text.encode("ascii")
    return bytes(block)


def decode(block: bytes) -> dict[str, str]:
    """The headers whose names are spelt out, as gRPC's own are. A short block is an IndexError."""
    headers, at = {}, 0

    def integer(mask: int) -> int:
        nonlocal at
        value, at, shift = block[at] & mask, at + 1, 0
        goes_on = value == mask
        while goes_on:
            value, goes_on = value + ((block[at] & 0x7F) << shift), block[at] > 0x7F
            at, shift = at + 1, shift + 7
        return value

    def text() -> str:
        nonlocal at
        is_coded, length = block[at] > 0x7F, integer(0x7F)
        data, at = block[at : at + length], at + length
        return _expand(data) if is_coded else data.decode("latin-1")

    while at < len(block):
        if block[at] & 0x80 or block[at] & 0xE0 == 0x20:
            # A header of the static table, or the dynamic table's size.
            integer(0x7F if block[at] & 0x80 else 0x1F)
        else:
            name = "" if integer(0x3F if block[at] & 0x40 else 0x0F) else text()
            headers[name] = text()
    return headers


def _expand(data: bytes) -> str:
    symbols, code = [], ""
    for bit in f"{int.from_bytes(data, 'big'):0{8 * len(data)}b}":
        code += bit
        if code in _CODES:
            symbols.append(_CODES[code])
            code = ""
    return "".join(symbols)
