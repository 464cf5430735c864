name: envc check

on:
  pull_request:
  push:
    branches: [main]

permissions: {}

jobs:
  check:
    runs-on: ubuntu-24.04
    permissions:
      actions: read # The upload needs it in a private repository
      contents: read
      security-events: write # To upload the findings
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          fetch-depth: 0
      - uses: your-org/envc@0000000000000000000000000000000000000000 # Your copy of envc, at a commit
        with:
          args: ""
          full: false
      # Under the base's policy too, so that a change cannot relax what judges it.
      - name: Check
        env:
          BASE: ${{ github.event.pull_request.base.sha || github.sha }}
        run: |
          # The second command fails wherever the first does, and prints the findings in the log.
          envc check --policy-from "$BASE" --format sarif > "$RUNNER_TEMP/envc.sarif" || true
          envc check --policy-from "$BASE"
      # Code scanning ignores `suppressions`, and would open an alert for each waived finding.
      - name: Leave out what is waived
        if: ${{ !cancelled() }}
        run: |
          cd "$RUNNER_TEMP"
          jq 'del(.runs[].results[] | select(.suppressions[0]))' envc.sarif > alerts.sarif
      - if: ${{ !cancelled() }}
        uses: github/codeql-action/upload-sarif@5595ccaf912efad79be6eef63a5619ff05969be3 # v4.37.6
        with:
          sarif_file: ${{ runner.temp }}/alerts.sarif
          category: envc
