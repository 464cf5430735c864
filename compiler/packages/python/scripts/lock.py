"""Resolves the files that `dependencies python=` names, with uv, and reports to src/recipe/pin.rs."""

import hashlib
import json
import os
import platform
import re
import shutil
import sys
import urllib.parse
import urllib.request
import zipfile

import backend
import guesses
import locks
import manifests
from common import ROOT, WORK, Wanted, at, attempt, fail, run, text_of, toml, write

CONFLICT = "correct the requirements, lock them again with the project's own tool, or give the image another Python"
BUILDING = "if a compiler, header or library is missing, add it with `apt`, as in `apt gcc g++ libc6-dev make python3-dev`"


def main(paths):
    prepare()
    wanted, paths = Wanted(), [os.path.join(ROOT, it) for it in paths]
    for path in paths:
        read(path, wanted)
    # As with pip, a requirements file's paths start at the project that it belongs to.
    start = os.path.dirname(paths[0])
    start = os.path.dirname(start) if os.path.basename(start) in ("requirements", "test", "tests") else start
    packages = resolve(wanted, start)
    if guesses.has_tests(start) and not any(it["name"] == "pytest" for it in packages):
        wanted.ask(guesses.for_pytest(start))
        packages = resolve(wanted, start)

    projects = [it for it in packages if "directory" in it]
    folders = [os.path.normpath(os.path.join(WORK, it["directory"]["path"])) for it in projects]
    for project, folder in zip(projects, folders):
        if os.path.commonpath([ROOT, folder]) != ROOT:
            fail(f"`{project['name']}` is outside the repository", "depend on it through an index or git")
    others = [describe(it, wanted) for it in packages if "directory" not in it]
    needs = sum((build_requirements(it, "", "editable") for it in folders), [])
    libc = re.match(r"2\.(\d+)", platform.libc_ver()[1])
    report = {
        "python": "%d.%d.%d" % sys.version_info[:3],
        "abi_flags": sys.abiflags,
        "glibc": libc and int(libc[1]),
        "packages": others,
        "projects": [[it["name"], os.path.relpath(folder)] for it, folder in zip(projects, folders)],
        "backend": only_wheels(needs),
        "uv_agrees": uv_agrees(wanted, packages),
    }
    with open(os.environ["ENVC_OUTPUT"], "w") as file:
        json.dump(report, file)


def prepare():
    for name in ("UV_OFFLINE", "UV_FROZEN", "UV_LOCKED", "VIRTUAL_ENV"):
        os.environ.pop(name, None)
    os.environ.update(UV_PYTHON=sys.executable, UV_PYTHON_DOWNLOADS="never", UV_CACHE_DIR=f"{WORK}/cache")
    os.environ.update(UV_NO_CONFIG="1", UV_NO_GITHUB_FAST_PATH="1", UV_NO_PROGRESS="1", NO_COLOR="1")
    # The sandbox has no SSH key.
    count = int(os.environ.get("GIT_CONFIG_COUNT", 0))
    os.environ.update({f"GIT_CONFIG_KEY_{count}": "url.https://.insteadOf", f"GIT_CONFIG_VALUE_{count}": "ssh://git@"})
    os.environ["GIT_CONFIG_COUNT"] = str(count + 1)
    if not shutil.which("uv"):
        borrow_uv()


def borrow_uv():
    """An image needs no uv of its own, since only locking runs it."""
    advice = "add `conda uv` to the image"
    page = os.environ["UV_DEFAULT_INDEX"].rstrip("/") + "/uv/"
    pattern = r"""["']([^"']*uv-([\d.]+)-py3-none-manylinux[^"'/]*_%s[^"'/]*\.whl)(?:#[^"']*)?["']"""
    links = re.findall(pattern % platform.machine(), text_of(download(page, advice)))
    if not links:
        fail("neither the image nor the index has uv", advice)
    link, _ = max(links, key=lambda it: ([int(part) for part in it[1].split(".")], "/" in it[0]))
    with zipfile.ZipFile(download(urllib.parse.urljoin(page, link), advice)) as wheel:
        program = wheel.extract(next(it for it in wheel.namelist() if it.endswith("/scripts/uv")), WORK)
    os.chmod(program, 0o755)
    os.environ["PATH"] += ":" + os.path.dirname(program)


def read(path, wanted):
    folder, name = os.path.split(path)
    if name in ("pyproject.toml", "setup.py", "setup.cfg"):
        project = manifests.Project(folder)
        lock = next(filter(project.has, locks.READERS), None)
        if lock:
            locks.READERS[lock](f"{folder}/{lock}", wanted)
        else:
            project.check_indexes()
        # A pylock.toml often leaves out the project itself, and its groups.
        if lock in (None, "pylock.toml"):
            project.ask(wanted)
    elif name in ("Pipfile", "Pipfile.lock"):
        lock = f"{folder}/Pipfile.lock"
        locks.pipfile_lock(lock, wanted) if os.path.isfile(lock) else manifests.pipfile(path, wanted)
    else:
        locks.READERS.get(re.sub(r"^pylock\..*toml$", "pylock.toml", name), locks.requirements)(path, wanted)


def resolve(wanted, start, *options):
    """The packages of a pylock.toml for this Python alone."""
    command = ["uv", "pip", "compile", write("requirements.txt", wanted.requirements), *wanted.files, *options]
    command += ["-c", write("constraints.txt", wanted.constraints), "--override", write("overrides.txt", wanted.overrides)]
    command += ["--no-deps"] * wanted.is_closed
    advice = f"{CONFLICT}; {BUILDING}"
    if wanted.preferred:
        # uv keeps what its output already has, and only this format takes a bare version.
        run(*command, "-o", write("preferred.txt", wanted.preferred), cwd=start, advice=advice)
        pins = re.findall(r"(?m)^[\w.-]+==\S+", text_of(f"{WORK}/preferred.txt"))
        command += ["-c", write("pins.txt", pins)]
    output = f"{WORK}/pylock.toml"
    run(*command, "-o", output, cwd=start, advice=advice)
    packages = toml(output).get("packages", [])
    os.remove(output)
    return packages


def describe(package, wanted):
    """Its wheels, or else its source with what builds that."""
    name, version, vcs = package["name"], package.get("version", "0"), package.get("vcs")
    found = {"name": name, "version": version}
    if vcs:
        source, subdirectory = f"{WORK}/git/{name}", vcs.get("subdirectory", "")
        advice = "check that the repository is public and has that commit"
        run("git", "init", source, advice=advice)
        run("git", "fetch", "--tags", vcs["url"], "+refs/heads/*:refs/remotes/origin/*", cwd=source, advice=advice)
        if attempt("git", "checkout", vcs["commit-id"], cwd=source).returncode:
            run("git", "fetch", vcs["url"], vcs["commit-id"], cwd=source, advice=advice)
            run("git", "checkout", vcs["commit-id"], cwd=source, advice=advice)
        run("git", "config", "remote.origin.url", vcs["url"], cwd=source, advice=advice)
        run("git", "submodule", "update", "--init", "--recursive", cwd=source, advice=advice)
        found.update(url=vcs["url"], commit=vcs["commit-id"])
    else:
        archive, allowed = package.get("archive"), wanted.hashes.get(name)
        is_source = wanted.not_binary & {name, ":all:"}
        files = [archive] if archive else package.get("wheels", []) * (not is_source) + [package.get("sdist")]
        files = [(it, file_of(name, it)) for it in files if it]
        files = [(it, file) for it, file in files if not allowed or file["sha256"] in allowed]
        if not files:
            fail(f"no file of `{name}` {version} for this Python has a hash that the project's lock allows", CONFLICT)
        wheels = [file for _, file in files if file["name"].endswith(".whl")]
        found.update(files=wheels or [files[0][1]], url=archive and archive["url"])
        if archive:
            # uv may have read only a part of it, and envc needs the whole in its store.
            download(archive["url"])
        if wheels:
            return found
        source, subdirectory = download(files[0][0]["url"]), (archive or {}).get("subdirectory", "")
    needs = build_requirements(source, subdirectory, "wheel")
    return dict(found, subdirectory=subdirectory, built_with=only_wheels(needs))


def file_of(package, entry):
    url = entry.get("url", "")
    if not url.startswith(("http://", "https://")):
        fail(f"`{package}` is an archive on this machine", "depend on its folder, or take it out and install it in a `step`")
    sha256 = at(entry, "hashes", "sha256")
    if not sha256:
        with open(download(url), "rb") as file:
            sha256 = hashlib.sha256(file.read()).hexdigest()
    name = entry.get("name") or urllib.parse.unquote(urllib.parse.urlsplit(url).path.split("/")[-1])
    return {"name": name, "sha256": sha256}


def download(url, advice="check that the address is right, and needs no login"):
    path = f"{WORK}/{hashlib.sha256(url.encode()).hexdigest()}"
    if not os.path.exists(path):
        try:
            with urllib.request.urlopen(url, timeout=120) as body, open(path, "wb") as file:
                shutil.copyfileobj(body, file)
        except (OSError, ValueError) as error:
            fail(f"could not download {re.sub(r'//[^/]*@', '//', url)}: {error}", advice)
    return path


def build_requirements(source, subdirectory, kind):
    """Those that it declares, and those that its backend then asks for."""
    system = at(toml(os.path.join(backend.project_folder(source, subdirectory), "pyproject.toml")), "build-system")
    needs = system.get("requires", []) + ["setuptools>=40.8.0"] * ("build-backend" not in system)
    needs.append("tomli ; python_version < '3.11'")
    environment = f"{WORK}/backend"
    shutil.rmtree(environment, ignore_errors=True)
    run("uv", "venv", "--no-project", environment, advice=BUILDING)
    python = f"{environment}/bin/python"
    run("uv", "pip", "install", "--python", python, "-r", write("backend.txt", needs), advice=CONFLICT)
    hook = f"get_requires_for_build_{kind}"
    printed = run(python, f"{WORK}/backend.py", "requires", source, subdirectory, hook, advice=BUILDING)
    return needs + json.loads([it for it in printed.splitlines() if it.startswith("[")][-1])


def only_wheels(requirements):
    wanted = Wanted()
    wanted.ask(requirements)
    packages = resolve(wanted, WORK, "--only-binary", ":all:") if requirements else []
    for package in packages:
        if "wheels" not in package:
            fail(f"the build requirement `{package['name']}` is not a wheel of the index", "install what needs it in a `step`")
    return [describe(it, wanted) for it in packages]


def uv_agrees(wanted, packages):
    """Whether `uv run` will accept the lock and the environment with no network."""
    if len(wanted.uv_folders) != 1 or any("vcs" in it or "archive" in it for it in packages):
        return False
    bare = {name: it for name, it in os.environ.items() if "INDEX" not in name and name != "UV_NO_CONFIG"}
    return attempt("uv", "lock", "--check", "--offline", "--no-cache", cwd=wanted.uv_folders[0], env=bare).returncode == 0


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except (AttributeError, KeyError, TypeError) as error:
        fail(f"a project's file lacks a field, or has one of the wrong type ({error!r})", "check the files with the project's own tool")
