#!/bin/sh
# Installs the repository's own packages as editable, with their locked backend and no network.
set -e
set -- @FOLDERS@
[ $# != 0 ] || exit 0
cd "$(git rev-parse --show-toplevel 2>/dev/null || pwd)"
export PYTHONPATH="@BACKEND@${PYTHONPATH:+:$PYTHONPATH}"
if command -v uv >/dev/null; then
    exec uv pip install --quiet --offline --no-deps --no-sources --no-build-isolation --python @PYTHON@ "$@"
fi
exec @PYTHON@ -m pip install --quiet --no-index --no-deps --no-build-isolation "$@"
