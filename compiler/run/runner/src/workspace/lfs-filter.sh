# envc's stand-in for Git LFS's filters. git prefers git-lfs itself, where that is set up.
set -e
store=${0%/*}/lfs
mkdir -p "$store/tmp"
input=$store/tmp/$$
trap 'rm -f "$input"' EXIT
cat >"$input"
size=$(($(wc -c <"$input")))
version='version https://git-lfs.github.com/spec/v1'

place() {
    object=$store/objects/$(echo "$1" | sed 's|\(..\)\(..\)|\1/\2/&|')
}

if [ $size -lt 1024 ] && grep -q "^$version" "$input"; then
    place "$(sed -n 's/^oid sha256:\([0-9a-f]\{64\}\).*/\1/p' "$input")"
    if [ "$1" = smudge ] && [ -f "$object" ]; then cat "$object"; else cat "$input"; fi
elif [ "$1" = clean ] && [ $size -gt 0 ]; then
    sum=$(sha256sum <"$input")
    place "${sum%% *}"
    mkdir -p "${object%/*}"
    [ -f "$object" ] || mv "$input" "$object"
    printf '%s\noid sha256:%s\nsize %s\n' "$version" "${sum%% *}" $size
else
    cat "$input"
fi
