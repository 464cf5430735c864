# `--all` checks every file of the repository that sets up or starts an agent, with all that it
# refers to. That runs on every commit, since a verdict can turn on a deleted file or on one of any
# name. `files` adds the changed Compose files and Dockerfiles, in which a search may see no agent.
- id: envc
  name: envc check
  description: Check what coding agents' environments can reach. Compiles the small build of envc.
  entry: envc check --all
  language: python
  always_run: true
  require_serial: true
  files: &checked |
    (?x)(^|/)(
      (docker-)?compose([.-][^/]*)?\.ya?ml
      | ([^/]*\.)?(Docker|Container)file
      | (Docker|Container)file\.(?!(.*\.)?(dockerignore|in|j2|jinja|md|template|tmpl|tpl)$)[^/]*
    )$
  exclude: &foreign (^|/)(fixtures|__fixtures__|testdata|vendor|third_party|node_modules)/

- id: envc-system
  name: envc check
  description: Check what coding agents' environments can reach. Uses the envc on your PATH.
  entry: envc check --all
  language: system
  always_run: true
  require_serial: true
  files: *checked
  exclude: *foreign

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
