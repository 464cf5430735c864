"""bytecode.py SITE OUTPUT compiles each package of SITE into OUTPUT/DIST-INFO/FOLDER/__pycache__.

Each package has a process of its own, since what a process has compiled before affects the bytes.
"""

import csv
import os
import py_compile
import subprocess
import sys


def compile_package(site, output, about):
    with open(f"{site}/{about}/RECORD", encoding="utf-8", newline="") as record:
        paths = sorted(row[0] for row in csv.reader(record) if row[0].endswith(".py") and not row[0].startswith("../"))
    for path in paths:
        folder, name = os.path.split(path)
        target = os.path.join(output, about, folder, "__pycache__", f"{name[:-3]}.{sys.implementation.cache_tag}.pyc")
        # The hash needs no time, and lets an edit take effect. Like pip, this passes over what is not Python 3.
        mode = py_compile.PycInvalidationMode.CHECKED_HASH
        py_compile.compile(f"{site}/{path}", target, invalidation_mode=mode, optimize=0, quiet=2)


def main(site, output):
    from concurrent.futures import ThreadPoolExecutor

    start = lambda about: subprocess.check_call([sys.executable, "-S", "-Wignore", __file__, site, output, about])
    with ThreadPoolExecutor(min(8, len(os.sched_getaffinity(0)))) as pool:
        list(pool.map(start, [it for it in os.listdir(site) if it.endswith(".dist-info")]))


(compile_package if sys.argv[3:] else main)(*sys.argv[1:])
