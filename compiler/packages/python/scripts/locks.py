"""Other tools' lock files, and requirements files. Their versions and hashes hold."""

import json
import os
import re

from common import at, attempt, check_indexes, fail, from_git, local, name_of, normalized, run, text_of, toml
from common import with_marker
from manifests import FOR_TESTS, Project, direct_requirement, of_pipenv


def logical_lines(text):
    return [it.strip() for it in re.sub(r"(?m)(^|\s)#.*", "", text).replace("\r", "").replace("\\\n", "").split("\n")]


def requirements(path, wanted):
    """uv reads the file itself, but checks no hash while it resolves."""
    wanted.files.append(path)
    wanted.is_closed = False
    queue, indexes, is_hashed = [path], [], True
    for file in queue:
        for line in filter(None, logical_lines(text_of(file))):
            option, value = re.match(r"(--[a-z-]+|-[a-z])?[\s=]*(.*)", line).groups()
            other = os.path.normpath(os.path.join(os.path.dirname(file), value))
            if option in ("-r", "--requirement", "-c", "--constraint") and other not in queue:
                queue.append(other)
            elif option in ("-i", "--index-url", "--extra-index-url"):
                indexes.append(value)
            elif option == "--no-binary":
                wanted.not_binary.update(map(normalized, value.split(",")))
            elif not option:
                wanted.allow(name_of(line), re.findall(r"--hash[=\s]+sha256:(\w+)", line))
                is_hashed &= "--hash" in line
    check_indexes(path, [] if is_hashed else indexes)


def uv_lock(path, wanted):
    """What `uv sync` installs, and each group and extra for tests that does not conflict with it."""
    project = Project(os.path.dirname(path))
    command = ["uv", "export", "--frozen", "--no-header", "--no-annotate", "--format", "requirements-txt"]
    # The default groups and the workspace are settings.
    options = dict(cwd=project.folder, env={k: v for k, v in os.environ.items() if k != "UV_NO_CONFIG"})
    text = run(*command, advice="write the lock again with `uv lock`", **options)
    groups, extras = project.for_tests()
    for more in ["--all-packages"] + [f"--group={it}" for it in groups] + [f"--extra={it}" for it in extras]:
        done = attempt(*command, more, **options)
        if done.returncode == 0:
            command, text = command + [more], done.stdout
    for line in filter(None, logical_lines(text)):
        wanted.allow(name_of(line), re.findall(r"--hash=sha256:(\w+)", line))
        line, _, marker = line.split(" --hash=")[0].strip().partition(" ; ")
        folder = re.fullmatch(r"(?:-e )?([./].*)", line)
        wanted.requirements.append(with_marker(local(project.folder, folder[1]) if folder else line, marker))
    project.restrict(wanted)
    wanted.uv_folders.append(project.folder)


def poetry_or_pdm_lock(path, wanted):
    """The manifest says which packages are needed, and the lock which versions."""
    folder, packages = os.path.dirname(path), toml(path).get("package", [])
    if not os.path.isfile(f"{folder}/pyproject.toml"):
        fail(f"{os.path.relpath(path)} has no pyproject.toml beside it", "restore that file")
    old_files = {normalized(name): it for name, it in at(toml(path), "metadata", "files").items()}
    for package in packages:
        name, version, source = normalized(package["name"]), package.get("version"), package.get("source", {})
        files = package.get("files") or old_files.get(name, [])
        wanted.allow(name, [it["hash"] for it in files if it.get("hash", "").startswith("sha256:")])
        key = {"git": "git", "url": "url", "directory": "path", "file": "path"}.get(source.get("type"))
        table = dict(source, **{key: source["url"]}, revision=source.get("resolved_reference")) if key else package
        direct = direct_requirement(folder, name, table)
        marker = package.get("markers") or package.get("marker")
        if direct and not direct.startswith(("-e ", "file:")):
            wanted.overrides.append(direct)
        elif direct:
            continue
        elif len({it.get("version") for it in packages if normalized(it["name"]) == name}) == 1:
            wanted.constraints.append(f"{name}=={version}")
        elif isinstance(marker, str) and "extra" not in marker:
            wanted.constraints.append(with_marker(f"{name}=={version}", marker))
        else:
            wanted.preferred.append(f"{name}=={version}")
    Project(folder).ask(wanted)


def pipfile_lock(path, wanted):
    try:
        lock = json.loads(text_of(path))
    except ValueError as error:
        fail(f"{os.path.relpath(path)}: {error}", "write the lock again with `pipenv lock`")
    # As in Pipenv, a package's version for running wins over its version for developing.
    parts = [part for part in lock if FOR_TESTS.search(part)] + ["default"]
    for name, entry in {name: it for part in parts for name, it in at(lock, part).items()}.items():
        wanted.allow(name, entry.get("hashes", []))
        wanted.ask([of_pipenv(os.path.dirname(path), name, entry)])


def pylock(path, wanted):
    lock, folder = toml(path), os.path.dirname(path)
    if not str(lock.get("lock-version")).startswith("1."):
        fail(f"{os.path.relpath(path)} does not have `lock-version` 1", "write it again, or install a newer envc")

    def decided(found):
        is_on = bool(FOR_TESTS.search(found[1])) or found[3] != "extras" and found[1] in lock.get("default-groups", [])
        return f"os_name {'==' if is_on != bool(found[2]) else '!='} 'posix'"

    for package in lock.get("packages", []):
        name, vcs, archive = package["name"], package.get("vcs"), package.get("archive")
        files = package.get("wheels", []) + [it for it in (package.get("sdist"), archive) if it]
        wanted.allow(name, [it["hashes"]["sha256"] for it in files if "sha256" in at(it, "hashes")])
        if vcs:
            line = f"{name} @ {from_git(vcs['url'], vcs['commit-id'], vcs.get('subdirectory'))}"
        else:
            line = direct_requirement(folder, name, archive or at(package, "directory"))
        marker = re.sub(r"""["']([\w.-]+)["']\s+(not\s+)?in\s+(extras|dependency_groups)""", decided, package.get("marker", ""))
        wanted.requirements.append(with_marker(line or f"{name}=={package['version']}", marker))


# The best first.
READERS = {"uv.lock": uv_lock, "poetry.lock": poetry_or_pdm_lock, "pdm.lock": poetry_or_pdm_lock, "pylock.toml": pylock}
