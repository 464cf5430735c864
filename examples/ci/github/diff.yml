name: envc diff

on: pull_request

permissions: {}

concurrency:
  group: envc-diff-${{ github.ref }}
  cancel-in-progress: true

jobs:
  diff:
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      pull-requests: write # To comment
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          fetch-depth: 0
      - uses: your-org/envc@0000000000000000000000000000000000000000 # Your copy of envc, at a commit
        with:
          args: ""
          full: false
      - name: Compare
        shell: bash
        env:
          BASE: ${{ github.event.pull_request.base.sha }}
        run: |
          envc diff "$BASE...HEAD"
          envc diff "$BASE...HEAD" --format markdown | tee "$RUNNER_TEMP/envc.md" >> "$GITHUB_STEP_SUMMARY"
      # A fork's token cannot comment, so its reviewers read the job's summary.
      - name: Comment, or update the earlier comment
        if: github.event.pull_request.head.repo.full_name == github.repository
        shell: bash
        env:
          TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.number }}
        run: |
          api() {
            curl --fail-with-body --silent --show-error --header @<(echo "Authorization: Bearer $TOKEN") \
              --url "$GITHUB_API_URL/repos/$GITHUB_REPOSITORY/$1" "${@:2}"
          }
          cd "$RUNNER_TEMP"
          jq --raw-input --slurp '{body: .}' envc.md > comment.json
          earlier=$(api "issues/$NUMBER/comments?per_page=100" | jq 'first(.[] |
            select(.user.login == "github-actions[bot]" and (.body | startswith("<!-- envc diff -->"))).id)')
          if [ -n "$earlier" ]; then
            api "issues/comments/$earlier" --request PATCH --data @comment.json --output /dev/null
          else
            api "issues/$NUMBER/comments" --data @comment.json --output /dev/null
          fi
