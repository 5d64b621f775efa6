"""HTTP/1.1 framing that alters nothing, shared by the client and the origin."""

from collections.abc import Iterable, Iterator, Mapping
from io import BufferedIOBase

Fields = Mapping[str, str | None] | Iterable[tuple[str, str | None]]
PIECE_BYTES = 1 << 16


class CutOffError(ConnectionError):
    """The peer closed the connection before a message's end."""


class Headers:
    """Header fields in their order, looked up without regard to case."""

    def __init__(self, fields: Iterable[tuple[str, str]]) -> None:
        self.fields = list(fields)

    def get_all(self, name: str) -> list[str]:
        return [value for key, value in self.fields if key.lower() == name.lower()]

    def get(self, name: str, default: str = "") -> str:
        """Repeated fields are joined by commas."""
        return ", ".join(self.get_all(name)) or default

    def __getitem__(self, name: str) -> str:
        if values := self.get_all(name):
            return ", ".join(values)
        raise KeyError(f"no {name} in {self.fields}")

    def __contains__(self, name: str) -> bool:
        return bool(self.get_all(name))

    def __repr__(self) -> str:
        return repr(self.fields)


def format_head(start_line: str, fields: Fields, defaults: Mapping[str, str | None]) -> bytes:
    """`defaults` are sent unless `fields` names them. A field whose value is None is left out."""
    given = list(fields.items() if isinstance(fields, Mapping) else fields)
    names = {name.lower() for name, _ in given}
    if "transfer-encoding" in names:
        names.add("content-length")
    every = [field for field in defaults.items() if field[0].lower() not in names] + given
    lines = [start_line, *(f"{name}: {value}" for name, value in every if value is not None), "", ""]
    return "\r\n".join(lines).encode("latin-1")


def read_head(stream: BufferedIOBase) -> tuple[str, Headers]:
    return _read_line(stream), _read_fields(stream)


def read_body(stream: BufferedIOBase, headers: Headers, *, until_close: bool) -> Iterator[bytes]:
    """Yields a body's pieces as they arrive. `until_close` says what a message without framing means."""
    if "chunked" in headers.get("Transfer-Encoding").lower():
        while size := int(_read_line(stream).partition(";")[0], 16):
            yield from _read_exactly(stream, size)
            _read_line(stream)
        headers.fields += _read_fields(stream).fields
    elif "Content-Length" in headers:
        yield from _read_exactly(stream, int(headers["Content-Length"]))
    elif until_close:
        while piece := stream.read1(PIECE_BYTES):
            yield piece


def _read_line(stream: BufferedIOBase) -> str:
    line = stream.readline()
    if not line.endswith(b"\n"):
        raise CutOffError("the connection was closed")
    return line.rstrip(b"\r\n").decode("latin-1")


def _read_fields(stream: BufferedIOBase) -> Headers:
    lines = (line.partition(":") for line in iter(lambda: _read_line(stream), ""))
    return Headers((name, value.strip()) for name, _, value in lines)


def _read_exactly(stream: BufferedIOBase, size: int) -> Iterator[bytes]:
    while size:
        piece = stream.read1(min(size, PIECE_BYTES))
        if not piece:
            raise CutOffError(f"the connection was closed {size} bytes before the body's end")
        size -= len(piece)
        yield piece
