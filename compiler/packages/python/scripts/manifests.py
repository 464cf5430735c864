"""What a project asks for in pyproject.toml, setup.py, setup.cfg or Pipfile."""

import glob
import os
import re

from common import at, check_indexes, fail, from_git, local, names_pytest, normalized, text_of, toml
from common import with_extras, with_marker, within
from guesses import tox_parts

FOR_TESTS = re.compile(r"(^|-)(dev|devel|develop|development|test|tests|testing|pytest)(-|$)")


class Project:
    def __init__(self, folder):
        self.folder, self.path = folder, f"{folder}/pyproject.toml"
        self.table = toml(self.path)
        self.about = at(self.table, "project")
        self.uv, self.poetry, self.pdm = (at(self.table, "tool", it) for it in ("uv", "poetry", "pdm"))
        self.name = normalized(self.about.get("name") or self.poetry.get("name", ""))

    def has(self, *names):
        return any(os.path.exists(os.path.join(self.folder, name)) for name in names)

    def is_package(self):
        if False in (self.uv.get("package"), self.poetry.get("package-mode"), self.pdm.get("distribution")):
            return False
        if str(at(self.table, "build-system", "build-backend")).startswith("poetry."):
            # Poetry gives applications a backend too, which then finds nothing to build.
            module = self.name.replace("-", "_")
            return "packages" in self.poetry or self.has(module, f"{module}.py", "src")
        is_in_cfg = re.search(r"(?m)^\[options\]", text_of(f"{self.folder}/setup.cfg"))
        is_declared = "build-system" in self.table or self.uv.get("package")
        return bool(is_declared or is_in_cfg or self.has("setup.py") or self.about and self.has("src"))

    def extras(self):
        own = {**at(self.poetry, "extras"), **at(self.about, "optional-dependencies")}
        return {normalized(name): each for name, each in own.items()}

    def groups(self):
        """Those of the standard, and of uv, PDM and Poetry, which may share a name."""
        standard = {normalized(name): each for name, each in at(self.table, "dependency-groups").items()}

        def expanded(name, parents):
            if name in parents or name not in standard:
                fail(f"the dependency group `{name}` is missing, or includes itself", "correct pyproject.toml")
            inner = lambda it: expanded(normalized(it["include-group"]), parents + [name])
            return sum(([it] if isinstance(it, str) else inner(it) for it in standard[name]), [])

        all = [(name, expanded(name, [])) for name in standard]
        all += at(self.pdm, "dev-dependencies").items()
        all += [("dev", self.uv.get("dev-dependencies", [])), ("dev", self.of_poetry(at(self.poetry, "dev-dependencies")))]
        all += [(name, self.of_poetry(at(it, "dependencies"))) for name, it in at(self.poetry, "group").items()]
        groups = {}
        for name, each in all:
            if each:
                groups.setdefault(normalized(name), []).extend(each)
        return groups

    def for_tests(self):
        """The names of the groups and of the extras that tests are likely to need."""
        groups, extras = self.groups(), self.extras()
        of_tox = [normalized(it) for it in sum(tox_parts(self.folder, "dependency_groups", "extras"), [])]
        chosen = [[name for name in it if FOR_TESTS.search(name) or name in of_tox] for it in (groups, extras)]
        parts = list(zip(chosen, (groups, extras)))
        if not any(names_pytest(all[name]) for names, all in parts for name in names):
            others = [(names, name) for names, all in parts for name in all if names_pytest(all[name])]
            for names, name in others[:1]:
                names.append(name)
        return chosen

    def default_groups(self):
        if self.poetry:
            return [normalized(name) for name, it in at(self.poetry, "group").items() if not it.get("optional")]
        default = self.uv.get("default-groups", [])
        is_all = default == "all" or self.has("pdm.lock")
        return list(self.groups()) if is_all else [normalized(it) for it in default]

    def ask(self, wanted):
        groups, (chosen, extras) = self.groups(), self.for_tests()
        lines = sum((groups.get(name, []) for name in chosen + self.default_groups()), [])
        if not self.is_package():
            lines += self.about.get("dependencies", []) + self.of_poetry(at(self.poetry, "dependencies"), extras)
            lines += sum((self.extras()[name] for name in extras if "extras" not in self.poetry), [])
        else:
            if not self.about and not self.poetry:
                # Only its backend knows which extras it has, and uv passes over the others.
                extras += ["test", "tests", "testing", "dev"] + tox_parts(self.folder, "extras")[0]
            own = [re.match(r"([\w.-]+)\s*\[(.*?)\]", it) for it in lines]
            extras += [it[2].replace(" ", "") for it in own if it and normalized(it[1]) == self.name]
            lines.append(local(self.folder, ".", extras))
            if self.name and "version" in self.about.get("dynamic", []):
                # With no tags here its version is too low for pytest, if pytest needs this very package.
                address = local(self.folder, ".").split()[1]
                wanted.overrides.append(f"-e {with_extras(self.name, extras)} @ {address}")
        wanted.ask(sum((self.with_source(it, set()) for it in lines), []))
        self.restrict(wanted)

    def restrict(self, wanted):
        wanted.constraints += self.uv.get("constraint-dependencies", [])
        wanted.overrides += self.uv.get("override-dependencies", [])
        for name, version in at(self.pdm, "resolution", "overrides").items():
            joint = " @ " if "://" in version else "==" if version[:1].isdigit() else ""
            wanted.overrides.append(name + joint + version)

    def with_source(self, line, seen):
        """uv applies `tool.uv.sources` only to what it reads from the project itself."""
        line = line.replace("file:///${PROJECT_ROOT}", "file://" + self.folder)
        parts = re.fullmatch(r"([\w.-]+)\s*(?:\[(.*?)\])?[^;@:]*(?:;(.*))?", line)
        if not parts:
            return [re.sub(r"^-e\s+(?=(\S+ @ )?git\+)", "", line)]
        name, extras = normalized(parts[1]), re.findall(r"[\w.-]+", parts[2] or "")
        if name == self.name and not self.is_package():
            inner = sum((self.extras().get(normalized(it), []) for it in extras if it not in seen), [])
            return sum((self.with_source(it, seen | set(extras)) for it in inner), [])
        sources = {normalized(key): it for key, it in at(self.uv, "sources").items()}.get(name, [])
        lines = []
        for source in sources if isinstance(sources, list) else [sources]:
            if source.get("workspace"):
                source = dict(source, path=self.member(name))
            direct = direct_requirement(self.folder, name, dict(source, extras=extras))
            lines += [with_marker(direct, parts[3], source.get("marker"))] if direct else []
        return lines or [line]

    def member(self, name):
        patterns = at(self.uv, "workspace", "members")
        folders = sum((sorted(glob.glob(os.path.join(self.folder, it))) for it in patterns), [self.folder])
        for folder in folders:
            if Project(folder).name == name:
                return folder
        fail(f"`{name}` is not a member of this workspace", "name the pyproject.toml of the workspace's root")

    def check_indexes(self):
        named = [it["url"] for it in self.uv.get("index", []) if not it.get("publish-url") or not it.get("explicit")]
        named += self.uv.get("extra-index-url", []) + [self.uv.get("index-url")]
        named += [it.get("url") for it in self.poetry.get("source", []) + self.pdm.get("source", [])]
        check_indexes(self.path, [it for it in named if it])

    def of_poetry(self, table, extras=()):
        optional = {normalized(it) for extra in extras for it in self.extras().get(extra, [])}
        lines = []
        for name, each in table.items():
            for one in each if isinstance(each, list) else [each]:
                one = {"version": one} if isinstance(one, str) else one
                if name == "python" or one.get("optional") and normalized(name) not in optional:
                    continue
                ranges = poetry_ranges(one.get("version", "*"))
                # A requirement cannot say "or", so the last alternative stands for all.
                line = with_extras(name, one.get("extras")) + ",".join(ranges[-1])
                platform = one.get("platform") and f"sys_platform == '{one['platform']}'"
                python = python_marker(one.get("python", "*"))
                line = direct_requirement(self.folder, name, one) or line
                lines.append(with_marker(line, one.get("markers"), platform, python))
        return lines


def direct_requirement(folder, name, table):
    """For a table that names git, a URL or a path, as uv, Poetry, PDM and Pipenv write them."""
    start = with_extras(name, table.get("extras")) + " @ "
    if "git" in table:
        reference = next((table[it] for it in ("revision", "rev", "ref", "tag", "branch") if it in table), None)
        return start + from_git(table["git"], reference, table.get("subdirectory"))
    place = table.get("url") or table.get("file") or table.get("path")
    if place and "://" in place:
        return start + within(place, table.get("subdirectory"))
    return place and local(folder, place, table.get("extras"))


def poetry_ranges(text):
    """The alternatives of a constraint of Poetry's, each as a list of PEP 440 specifiers."""
    alternatives = []
    for alternative in re.split(r"\|\|?", text):
        specifiers = []
        for operator, version in re.findall(r"([~^<>=!]*)\s*v?(\d[^\s,<>=]*)", alternative):
            if operator in ("^", "~"):
                numbers = [int(it) for it in re.match(r"\d+(\.\d+)*", version)[0].split(".")]
                first = next((at for at, it in enumerate(numbers) if it), len(numbers) - 1)
                raised = first if operator == "^" else min(1, len(numbers) - 1)
                upper = ".".join(map(str, numbers[:raised] + [numbers[raised] + 1]))
                specifiers += [f">={version.replace('.*', '')}", f"<{upper}"]
            elif operator in ("", "=", "==", "!="):
                specifiers.append(("!=" if operator == "!=" else "==") + version)
            else:
                specifiers.append(operator + version.replace(".*", ""))
        alternatives.append(specifiers)
    return alternatives


def python_marker(text):
    def comparison(specifier):
        operator, version = re.match(r"(\D+)(.*)", specifier).groups()
        return f"python{'_full' if version.count('.') > 1 else ''}_version {operator} '{version}'"

    alternatives = [" and ".join(map(comparison, it)) for it in poetry_ranges(text)]
    return " or ".join(alternatives) if all(alternatives) else None


def of_pipenv(folder, name, entry):
    """An entry of a Pipfile or of its lock."""
    entry = {"version": entry} if isinstance(entry, str) else entry
    version = entry.get("version", "*")
    line = with_extras(name, entry.get("extras")) + ("" if version == "*" else "==" * version[:1].isdigit() + version)
    keys = ("os_name", "sys_platform", "platform_system", "platform_machine", "python_version")
    markers = [f"{key} {entry[key]}" for key in keys if key in entry]
    return with_marker(direct_requirement(folder, name, entry) or line, entry.get("markers"), *markers)


def pipfile(path, wanted):
    table = toml(path)
    check_indexes(path, [it["url"] for it in table.get("source", []) if it.get("name") != "pypi"])
    for part, entries in table.items():
        if part == "packages" or FOR_TESTS.search(part):
            wanted.ask([of_pipenv(os.path.dirname(path), *it) for it in entries.items()])
