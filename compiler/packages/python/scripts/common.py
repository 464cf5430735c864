"""What the recipe's modules share. They run on the image's Python, which may be as old as 3.8."""

import os
import re
import subprocess
import sys

WORK = os.path.dirname(os.path.abspath(__file__))
ROOT = os.getcwd()


class Wanted:
    """What all of the image's lines ask for."""

    def __init__(self):
        self.requirements, self.constraints, self.overrides = [], [], []
        self.files = []  # Requirements files, which uv reads itself.
        self.preferred = []  # Versions of which the resolver should keep one.
        self.hashes = {}  # By package, the only files that a lock allows.
        self.not_binary = set()
        self.is_closed = True  # A lock has listed every package, so nothing is left to resolve.
        self.uv_folders = []  # Each has a uv.lock.

    def ask(self, requirements):
        self.requirements += requirements
        self.is_closed = False

    def allow(self, name, hashes):
        hashes = {it.split(":")[-1] for it in hashes}
        if hashes:
            self.hashes.setdefault(normalized(name), set()).update(hashes)


def fail(message, advice):
    sys.exit(f"error: {message}\nhelp: {advice}")


def attempt(*command, **options):
    try:
        return subprocess.run(command, capture_output=True, text=True, errors="replace", **options)
    except FileNotFoundError:
        fail(f"the image has no `{command[0]}`", f"add `apt {command[0]}`")


def run(*command, advice, **options):
    done = attempt(*command, **options)
    if done.returncode:
        sys.exit(f"{done.stdout}{done.stderr}help: {advice}")
    return done.stdout


def normalized(name):
    return re.sub(r"[-_.]+", "-", name).lower()


def name_of(requirement):
    return normalized(re.match(r"\s*([\w.-]*)", requirement)[1])


def names_pytest(requirements):
    return any(name_of(it).startswith("pytest") for it in requirements)


def text_of(path):
    if not os.path.isfile(path):
        return ""
    with open(path, "rb") as file:
        data = file.read()
    return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", "replace")


def write(name, lines):
    path = os.path.join(WORK, name)
    with open(path, "w", encoding="utf-8") as file:
        file.writelines(line + "\n" for line in lines)
    return path


def toml(path):
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        if not os.path.isdir(f"{WORK}/tomli"):
            run("uv", "pip", "install", "--target", WORK, "tomli", advice="use Python 3.11 or later")
            sys.path_importer_cache.clear()
        import tomli as tomllib
    try:
        return tomllib.loads(text_of(path))
    except tomllib.TOMLDecodeError as error:
        fail(f"{os.path.relpath(path)}: {error}", "correct the file, or restore it from version control")


def at(table, *keys):
    """The value below these keys, or an empty table."""
    for key in keys:
        table = table.get(key, {})
    return table


def with_marker(requirement, *markers):
    markers = [f"({it})" for it in markers if it]
    return f"{requirement} ; {' and '.join(markers)}" if markers else requirement


def with_extras(name, extras):
    return f"{name}[{','.join(extras)}]" if extras else name


def from_git(url, reference, subdirectory):
    url = re.sub(r"^(git\+)?([\w.-]+@[\w.-]+):", r"ssh://\2/", url)
    url = url if url.startswith("git+") else "git+" + url
    return within(url + (f"@{reference}" if reference else ""), subdirectory)


def within(url, subdirectory):
    return url + (f"#subdirectory={subdirectory}" if subdirectory else "")


def local(folder, path, extras=()):
    """uv is given a folder of the repository as editable, which is how the task installs it."""
    path = os.path.normpath(os.path.join(folder, path))
    return ("-e " if os.path.isdir(path) else "") + with_extras("file://" + path.replace(" ", "%20"), extras)


def check_indexes(path, addresses):
    """Without hashes, anyone could publish a private package's name on the machine's index."""
    if not addresses:
        return
    bare = {name: value for name, value in os.environ.items() if "INDEX" not in name}
    command = ["uv", "pip", "compile", "-", "--emit-index-url", "--no-header"]
    known = [attempt(*command, input="", env=it).stdout.split()[1::2] for it in (bare, os.environ)]
    plain = lambda address: re.sub(r"//[^/]*@", "//", address).rstrip("/")
    for address in addresses:
        if plain(address) not in [plain(it) for it in sum(known, [])]:
            fail(
                f"{os.path.relpath(path)} names the index {plain(address)}, which is not this machine's",
                "set ENVC_SOURCE_PYTHON to it, or remove it from the file if this machine's has the same packages",
            )
