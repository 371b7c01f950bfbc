"""Unpacks a source release from PyPI without running its build, which `pip download` would do."""

import io
import re
import sys
import tarfile
from urllib.parse import urljoin
from urllib.request import urlopen

name, version, folder = sys.argv[1:]
index = f"https://pypi.org/simple/{name}/"
with urlopen(index, timeout=120) as page:
    link = re.search(rf'href="([^"]*{re.escape(f"{name}-{version}.tar.gz")})', page.read().decode())
if link is None:
    sys.exit(f"{index} lists no source release {version}")
with (
    urlopen(urljoin(index, link[1]), timeout=600) as download,
    tarfile.open(fileobj=io.BytesIO(download.read())) as archive,
):
    archive.extractall(folder, filter="data")
