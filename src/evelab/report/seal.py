"""The checksums by which a page shows whether it, or the JSON beside it, was edited after it was written."""

import re
from hashlib import sha256

_OF_DATA = b'<meta name="evelab-result-sha256" content="%s">\n'
_OF_PAGE = b'<meta name="evelab-page-sha256" content="%s">\n'
_ANY_DIGEST = rb"[0-9a-f]{64}"


def sealed(page: bytes, data: bytes) -> bytes:
    """The page's own checksum is that of all its other lines."""
    page = _with_line(page, _OF_DATA % _digest(data))
    return _with_line(page, _OF_PAGE % _digest(page))


def has_seal(page: bytes) -> bool:
    """Whether any of it is left. Pages before version 0.3.0 have none."""
    return re.search(rb"evelab-(result|page)-sha256", page) is not None


def is_intact(page: bytes) -> bool:
    rest = re.sub(_OF_PAGE % _ANY_DIGEST, b"", page, count=1)
    return rest != page and page == _with_line(rest, _OF_PAGE % _digest(rest))


def vouches_for(page: bytes, data: bytes) -> bool:
    return _OF_DATA % _digest(data) in page


def _with_line(page: bytes, line: bytes) -> bytes:
    return page.replace(b"</head>", line + b"</head>", 1)


def _digest(content: bytes) -> bytes:
    return sha256(content).hexdigest().encode()
