"""Puts the index's newest uv for musl on PATH. The one that lock.py would borrow needs glibc."""

import io
import os
import platform
import re
import sys
import urllib.parse
import urllib.request
import zipfile

PROGRAM = "/usr/local/bin/uv"
LINK = r"""["']([^"']*uv-([\d.]+)-py3-none-[^"'/]*musllinux_1_\d_%s[^"'/]*\.whl)(?:#[^"']*)?["']"""


def download(url: str) -> bytes:
    with urllib.request.urlopen(url, timeout=120) as body:
        return body.read()


def install(page: str) -> None:
    links = re.findall(LINK % platform.machine(), download(page).decode())
    if not links:
        raise OSError("the index has none")
    link, _ = max(links, key=lambda it: ([int(part) for part in it[1].split(".")], "/" in it[0]))
    wheel = zipfile.ZipFile(io.BytesIO(download(urllib.parse.urljoin(page, link))))
    os.makedirs(os.path.dirname(PROGRAM), exist_ok=True)
    with open(PROGRAM, "wb") as program:
        program.write(wheel.read(next(it for it in wheel.namelist() if it.endswith("/scripts/uv"))))
    os.chmod(PROGRAM, 0o755)


# An image can have musl beside glibc.
if platform.libc_ver()[0] != "glibc":
    try:
        install(os.environ["UV_DEFAULT_INDEX"].rstrip("/") + "/uv/")
    except OSError as cause:
        sys.exit(f"error: could not download uv for musl: {cause}\nhelp: add uv to the base image")
