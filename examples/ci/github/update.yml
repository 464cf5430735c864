name: envc lock --update

on:
  schedule:
    - cron: "17 5 * * 1"
  workflow_dispatch:

permissions: {}

concurrency: envc-update

jobs:
  update:
    runs-on: ubuntu-24.04
    permissions:
      contents: write # To push the branch
      pull-requests: write # To propose it
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: your-org/envc@0000000000000000000000000000000000000000 # Your copy of envc, at a commit
        with:
          args: ""
      - name: Update each lock
        shell: bash
        run: |
          envc report . --format json | jq --raw-output '.repositories[]
            | if .status == "unreadable" then error("a file is invalid; see envc check") else .environments end
            | map(select(.kind == "definition").file) | unique[]' > "$RUNNER_TEMP/definitions"
          while read -r file; do
            echo "$file:"
            envc lock "./$file" --update < /dev/null
          done < "$RUNNER_TEMP/definitions" 2>&1 | tee "$RUNNER_TEMP/moves"
          if grep --quiet --no-messages '^ *import ' envc.policy.kdl; then
            envc lock envc.policy.kdl --update 2>&1 | tee --append "$RUNNER_TEMP/moves"
          fi
      - name: Propose it
        shell: bash
        env:
          TOKEN: ${{ github.token }}
        run: |
          api() {
            curl --fail-with-body --silent --show-error --header @<(echo "Authorization: Bearer $TOKEN") \
              --url "$GITHUB_API_URL/repos/$GITHUB_REPOSITORY/$1" "${@:2}"
          }
          git add --all
          if git diff --cached --quiet; then
            exit
          fi
          git -c user.name='github-actions[bot]' -c user.email='github-actions[bot]@users.noreply.github.com' \
            commit --message 'Update envc.lock'
          # shellcheck disable=SC2016 # git's own shell reads the variable.
          git -c credential.helper='!token() { echo username=token; echo "password=$TOKEN"; }; token' \
            push --force origin HEAD:refs/heads/envc-update
          if [ "$(api "pulls?head=$GITHUB_REPOSITORY_OWNER:envc-update" | jq length)" = 0 ]; then
            sed 's/^ */    /' "$RUNNER_TEMP/moves" |
              jq --raw-input --slurp '{title: "Update envc.lock", head: "envc-update", base: env.GITHUB_REF_NAME, body: .[:60000]}' |
              api pulls --data @- --output /dev/null
          fi
