# Only what comes through the gateway is recorded, so the image's own modules are left out.
export GOPROXY="${GOPROXY#*,}" GOMODCACHE="$(mktemp -d)" NO_PROXY= no_proxy=
# go.sum vouches for every module that a build uses.
export GOSUMDB=off GOTOOLCHAIN=local GOFLAGS=
go mod download
# These fetch a little more, so that they too work offline. Tests need neither.
go list -m all > /dev/null || true
if [ -f go.mod ]; then go mod tidy -e || true; fi
