"""Addresses of pages. Files are served under a made-up origin, so that pages can fetch them."""

import re
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

PORT = "{port}"
FILES = "http://files.localhost:80"
"""Browsers trust names under .localhost as they trust HTTPS. No request leaves for this one."""

_PORTS = {"http": 80, "https": 443}


def is_web_address(text: str) -> bool:
    return text.lower().startswith(("http://", "https://"))


def origin_of(url: str) -> str:
    """Return `scheme://host:port`, or nothing if the address has none."""
    try:
        parts = urlsplit(url)
        host = (parts.hostname or "").encode("idna").decode()
        port = parts.port or _PORTS[parts.scheme]
    except (ValueError, KeyError):
        return ""
    if not re.fullmatch(r"[\w.:-]+", host):
        return ""
    return f"{parts.scheme}://{f'[{host}]' if ':' in host else host}:{port}"


def address_of_file(path: Path) -> str:
    return FILES + quote(str(path))


def file_at(url: str) -> Path:
    """The reverse of `address_of_file`."""
    return Path(unquote(urlsplit(url).path))
