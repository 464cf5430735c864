"""Calls a project's build backend (PEP 517), with the Python of an environment that holds it.

  backend.py requires SOURCE SUBDIRECTORY HOOK   prints what else the backend asks for
  backend.py build SOURCE SUBDIRECTORY FOLDER [DIRECT_URL]   leaves a wheel in FOLDER

SOURCE is a folder or an archive.
"""

import importlib
import json
import os
import sys
import tarfile
import zipfile


def project_folder(source, subdirectory):
    if os.path.isfile(source):
        archive, source = source, source + ".unpacked"
        if not os.path.isdir(source):
            unpack(archive, source)
        names = os.listdir(source)
        if len(names) == 1 and os.path.isdir(os.path.join(source, names[0])):
            source = os.path.join(source, names[0])
    return os.path.join(source, subdirectory)


def unpack(archive, folder):
    if zipfile.is_zipfile(archive):
        with zipfile.ZipFile(archive) as opened:
            return opened.extractall(folder)
    with tarfile.open(archive) as opened:
        opened.extractall(folder, **({"filter": "data"} if hasattr(tarfile, "data_filter") else {}))


def load():
    table = {}
    if os.path.isfile("pyproject.toml"):
        with open("pyproject.toml", "rb") as file:
            table = importlib.import_module("tomllib" if sys.version_info >= (3, 11) else "tomli").load(file)
    system = table.get("build-system", {})
    sys.path[:1] = map(os.path.abspath, system.get("backend-path", []))
    module, _, attributes = system.get("build-backend", "setuptools.build_meta:__legacy__").partition(":")
    backend = importlib.import_module(module)
    for name in filter(None, attributes.split(".")):
        backend = getattr(backend, name)
    return backend


def main(action, source, subdirectory, argument, direct_url=""):
    os.chdir(project_folder(source, subdirectory))
    os.environ["PATH"] = os.path.dirname(sys.executable) + ":" + os.environ["PATH"]
    backend = load()
    if action == "requires":
        return print("\n" + json.dumps(list(getattr(backend, argument, list)())))
    os.makedirs(argument)
    name = backend.build_wheel(argument)
    if direct_url:
        with zipfile.ZipFile(os.path.join(argument, name), "a") as wheel:
            about = min((it for it in wheel.namelist() if it.endswith(".dist-info/WHEEL")), key=len)
            wheel.writestr(about[: -len("WHEEL")] + "direct_url.json", direct_url)


if __name__ == "__main__":
    main(*sys.argv[1:])
