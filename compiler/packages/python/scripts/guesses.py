"""What tests need, in a project that names pytest only where it runs it."""

import configparser
import glob
import os
import re

from common import at, name_of, names_pytest, text_of, toml

PLUGINS = {"--cov": "pytest-cov", "asyncio_mode": "pytest-asyncio", "--numprocesses": "pytest-xdist", "-n auto": "pytest-xdist"}


def has_tests(folder):
    patterns = ["test", "tests", "testing", "test_*.py", "*_test.py", "*/tests", "src/*/tests"]
    return any(glob.glob(os.path.join(glob.escape(folder), it)) for it in patterns)


def tox_parts(folder, *keys):
    """For each key, the entries that all of tox's environments have."""
    ini = configparser.ConfigParser(interpolation=None, strict=False, inline_comment_prefixes=["#"])
    try:
        ini.read_string(text_of(f"{folder}/tox.ini"))
    except configparser.Error:
        # It is for tox to refuse its file, from which envc takes only hints.
        ini.clear()
    table = at(toml(f"{folder}/tox.toml") or at(toml(f"{folder}/pyproject.toml"), "tool", "tox"), "env_run_base")
    parts = []
    for key in keys:
        lines = ini.get("testenv", key, fallback="").replace("{toxinidir}/", "").split("\n") + table.get(key, [])
        lines = [it.strip() for it in lines if isinstance(it, str) and it.strip() and not re.search(r"[:{]", it)]
        parts.append(lines if key == "deps" else re.findall(r"[\w.-]+", " ".join(lines)))
    return parts


def for_pytest(folder):
    """Requirements from the first of tox, Hatch, nox and CI that names it."""
    pyproject = toml(f"{folder}/pyproject.toml")
    candidates = tox_parts(folder, "deps")
    for environment in at(pyproject, "tool", "hatch", "envs").values():
        candidates.append(environment.get("dependencies", []) + environment.get("extra-dependencies", []))
    calls = re.findall(r"\.install\(([^)]*)\)", text_of(f"{folder}/noxfile.py"))
    for workflow in sorted(glob.glob(".github/workflows/*.y*ml")):
        calls += re.findall(r"pip3? install ([^\n&|#]*)", text_of(workflow))
    for call in calls:
        is_quoted = '",' in call or "'," in call
        words = re.findall(r"""["']([^"']*)["']""", call) if is_quoted else [it.strip("\"'") for it in call.split()]
        values = ("-r", "-c", "-e", "--group", "--python", "--only-binary", "--no-binary")
        candidates.append([it for before, it in zip([""] + words, words) if before not in values])

    is_plain = re.compile(r"[A-Za-z][\w.-]*\s*(\[[\w, -]*\])?\s*([<>=!~][<>=!~\w.*, ]*)?(;.*)?").fullmatch
    found = next(filter(names_pytest, candidates), [])
    lines = [it for it in found if is_plain(it) and name_of(it) not in ("pip", "wheel")]
    settings = str(at(pyproject, "tool", "pytest")) + text_of(f"{folder}/pytest.ini") + text_of(f"{folder}/setup.cfg")
    return lines + [plugin for sign, plugin in PLUGINS.items() if sign in settings] + ["pytest"]
