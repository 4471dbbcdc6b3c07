"""Reads a request's body, but never more than a limit, before or after decompression."""

import zlib

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


async def read_body(request: Request, limit: int) -> bytes:
    _check_size(int(request.headers.get("content-length", 0)), limit)
    pieces, size = [], 0
    try:
        async for piece in request.stream():
            _check_size(size := size + len(piece), limit)
            pieces.append(piece)
    except ClientDisconnect:
        raise HTTPException(499, "The client hung up.") from None  # nginx's status for it. Only the metrics see it.
    body, encoding = b"".join(pieces), request.headers.get("content-encoding", "identity").lower()
    return body if encoding == "identity" else _decompress(body, encoding, limit)


def _decompress(body: bytes, encoding: str, limit: int) -> bytes:
    if encoding not in ("gzip", "deflate"):
        raise HTTPException(415, f"The Content-Encoding must be gzip or deflate, not {encoding!r}.")
    stream = zlib.decompressobj(_GZIP_OR_ZLIB)
    try:
        plain = stream.decompress(body, limit + 1)
    except zlib.error as error:
        raise HTTPException(400, f"The body is not valid {encoding}: {error}.") from error
    _check_size(len(plain), limit)
    if not stream.eof:
        raise HTTPException(400, f"The body is not valid {encoding}: it is cut off.")
    return plain


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise HTTPException(413, f"The body is over the server's limit of {limit} bytes.")
