# `--all` checks every definition and devcontainer of the repository, with all that they refer to.
# That runs on every commit, since a verdict can turn on a deleted file or on one of any name.
# `files` adds the changed files that a search would not find, or might miss in a large repository.
- id: envc
  name: envc check
  description: Check what coding agents' environments can reach. Compiles the small build of envc.
  entry: envc check --all
  language: python
  always_run: true
  require_serial: true
  files: &checked |
    (?x)(^|/)(
      ([^/]*\.)?envc\.kdl | envc\.policy\.kdl
      | \.?devcontainer\.json
      | (docker-)?compose([.-][^/]*)?\.ya?ml
      | ([^/]*\.)?(Docker|Container)file
      | (Docker|Container)file\.(?!(.*\.)?(dockerignore|in|j2|jinja|md|template|tmpl|tpl)$)[^/]*
    )$

- id: envc-system
  name: envc check
  description: Check what coding agents' environments can reach. Uses the envc on your PATH.
  entry: envc check --all
  language: system
  always_run: true
  require_serial: true
  files: *checked

- id: envc-fmt
  name: envc fmt
  description: Lay out envc's definitions and policies. Compiles the small build of envc.
  entry: envc fmt
  language: python
  files: &formatted (^|[/.])envc(\.policy)?\.kdl$

- id: envc-fmt-system
  name: envc fmt
  description: Lay out envc's definitions and policies. Uses the envc on your PATH.
  entry: envc fmt
  language: system
  files: *formatted
