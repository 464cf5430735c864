name: envc build

on:
  push:
    branches: [main]

permissions: {}

concurrency: envc-build

jobs:
  build:
    runs-on: ubuntu-24.04
    # Keep the secrets in an environment that only main can use.
    environment: images
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: your-org/envc@0000000000000000000000000000000000000000 # Your copy of envc, at a commit
        with:
          args: ""
          sandbox: true
      - uses: actions/cache@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        with:
          path: |
            ~/.cache/envc/v1/blobs
            ~/.cache/envc/v1/records
          key: envc-store-${{ runner.arch }}-${{ github.sha }}
          restore-keys: envc-store-${{ runner.arch }}-
      - name: Build, sign and push
        shell: bash
        env:
          IMAGE: ${{ vars.ENVC_IMAGE }} # Such as registry.example/acme/envs
          LOGIN: ${{ secrets.REGISTRY_LOGIN }} # USER:PASSWORD
          COSIGN_KEY: ${{ secrets.COSIGN_KEY }}
          COSIGN_PASSWORD: ${{ secrets.COSIGN_PASSWORD }}
        run: |
          private=$(mktemp -d)
          trap 'rm -r "$private"' EXIT
          printenv COSIGN_KEY > "$private/key"
          jq --null-input '{auths: {(env.IMAGE | split("/")[0]): {auth: (env.LOGIN | @base64)}}}' > "$private/auth.json"
          export REGISTRY_AUTH_FILE=$private/auth.json
          # A lone environment is tagged latest. Of several, agent in api/envc.kdl is api-agent.
          envc report . --format json | jq --raw-output '.repositories[]
            | if .status == "unreadable" then error("a file is invalid; see envc check") else .environments end
            | map(select(.kind == "definition")) | length as $count
            | if $count == 0 then error("there is no definition") else .[] end
            | (.file | sub("[./]?envc.kdl$"; "")) as $place
            | (if $count == 1 then "latest" else "\($place)-\(.name)" | gsub("[^A-Za-z0-9_-]"; "-") | sub("^-+"; "") end) as $tag
            | [$tag, .name, .file] | @tsv' > "$private/environments"
          if cut -f 1 "$private/environments" | sort | uniq -d | grep .; then
            echo "Two environments would have that tag. Rename one."
            exit 1
          fi
          while read -r tag name file; do
            envc push "$IMAGE:$tag" "./$file" --environment "$name" --locked --key "$private/key" < /dev/null
          done < "$private/environments"
          envc gc
