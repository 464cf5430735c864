# Set these variables:
#   ENVC_TARBALL, ENVC_SHA256    a tarball from `cargo xtask dist`, and its hash
#   ENVC_JOB_IMAGE               an image with git, curl, jq and CA certificates
#   COSIGN_KEY, COSIGN_PASSWORD  the signing key, of the type File, and its password; both protected
.envc:
  image: $ENVC_JOB_IMAGE
  variables:
    GIT_DEPTH: "0"
  before_script:
    - tools=$(mktemp -d)
    - curl --fail --silent --show-error --location --output "$tools/envc.tar.gz" --url "$ENVC_TARBALL"
    - echo "$ENVC_SHA256  $tools/envc.tar.gz" | sha256sum --check
    - tar --extract --file "$tools/envc.tar.gz" --directory "$tools" --strip-components 1
    - export PATH="$tools/bin:$PATH"

envc-review:
  extends: .envc
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  script:
    - envc diff "$CI_MERGE_REQUEST_DIFF_BASE_SHA" HEAD
    - envc diff "$CI_MERGE_REQUEST_DIFF_BASE_SHA" HEAD --format markdown > envc-diff.md
    - envc check --policy-from "$CI_MERGE_REQUEST_DIFF_BASE_SHA"
  artifacts:
    when: always
    expose_as: envc diff
    paths: [envc-diff.md]

# The runner must allow user namespaces.
envc-build:
  extends: .envc
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  cache:
    key: envc-store
    paths: [.envc-store/v1/blobs, .envc-store/v1/records]
  script:
    - export ENVC_STORE="$CI_PROJECT_DIR/.envc-store" REGISTRY_AUTH_FILE="$tools/auth.json"
    - >-
      jq --null-input
      '{auths: {(env.CI_REGISTRY): {auth: (env.CI_REGISTRY_USER + ":" + env.CI_REGISTRY_PASSWORD | @base64)}}}'
      > "$REGISTRY_AUTH_FILE"
    # A lone environment is tagged latest. Of several, agent in api/envc.kdl is api-agent.
    - |
      envc report . --format json | jq --raw-output '.repositories[]
        | if .status == "unreadable" then error("a file is invalid; see envc check") else .environments end
        | map(select(.kind == "definition")) | length as $count
        | if $count == 0 then error("there is no definition") else .[] end
        | (.file | sub("[./]?envc.kdl$"; "")) as $place
        | (if $count == 1 then "latest" else "\($place)-\(.name)" | gsub("[^A-Za-z0-9_-]"; "-") | sub("^-+"; "") end) as $tag
        | [$tag, .name, .file] | @tsv' > "$tools/environments"
      if cut -f 1 "$tools/environments" | sort | uniq -d | grep .; then
        echo "Two environments would have that tag. Rename one."
        exit 1
      fi
      while read -r tag name file; do
        envc push "$CI_REGISTRY_IMAGE/envs:$tag" "./$file" --environment "$name" --locked --key "$COSIGN_KEY" < /dev/null
      done < "$tools/environments"
    - envc gc
