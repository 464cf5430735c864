# Only the default source is mirrored, so that no other source's gems are looked up there.
default=$(ruby -e 'puts Gem.default_sources.first')
unset BUNDLE_MIRROR__ALL
export BUNDLE_APP_CONFIG="$(mktemp -d)" NO_PROXY= no_proxy=
# With empty folders, every gem is downloaded, even one that the image has.
export BUNDLE_PATH="$(mktemp -d)" BUNDLE_CACHE_PATH="$(mktemp -d)"
export BUNDLE_VERSION=system BUNDLE_CACHE_ALL=false BUNDLE_SILENCE_ROOT_WARNING=true
bundle config set --local "mirror.$default" "$ENVC_GEM_SOURCE"
bundle cache --no-install
cp "$lock" "$ENVC_OUTPUT"
