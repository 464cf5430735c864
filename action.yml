name: envc
description: Install envc, and check what coding agents' environments can reach

inputs:
  args:
    description: envc's arguments, split at spaces. Empty only installs it.
    default: check --format github
  tarball:
    description: The address of a tarball from `cargo xtask dist`. Without one, envc is compiled once and cached.
    default: ""
  sha256:
    description: That tarball's SHA-256.
    default: ""
  full:
    description: >-
      Which envc to compile. false is the small build, which only checks and compiles several times
      faster. By default it is the small one if args is a check, diff, fmt, explain or report.
    default: auto
  sandbox:
    description: Set to true before `build`, `push` or `run`. It loads envc's AppArmor profile where one is needed.
    default: "false"

runs:
  using: composite
  steps:
    - name: Download envc
      if: inputs.tarball != ''
      shell: bash
      env:
        TARBALL: ${{ inputs.tarball }}
        SHA256: ${{ inputs.sha256 }}
      run: |
        cd "$RUNNER_TEMP"
        curl --fail --silent --show-error --location --retry 3 --output envc.tar.gz --url "$TARBALL"
        found=$(sha256sum envc.tar.gz | cut -d ' ' -f 1)
        if [ "$found" != "${SHA256,,}" ]; then
          echo "::error::The tarball's SHA-256 is $found, which is not the sha256 input."
          exit 1
        fi
        mkdir -p envc
        tar --extract --file envc.tar.gz --directory envc --strip-components 1

    - name: Choose the build, and hash envc's source
      id: source
      if: inputs.tarball == ''
      shell: bash
      env:
        ARGS: ${{ inputs.args }}
        FULL: ${{ inputs.full }}
        SANDBOX: ${{ inputs.sandbox }}
      run: |
        read -r command _ <<< "${ARGS//$'\n'/ }"
        case "$FULL $SANDBOX $command" in
          false\ * | auto\ false\ check | auto\ false\ diff | auto\ false\ fmt | auto\ false\ explain | auto\ false\ report) build=small ;;
          *) build=full ;;
        esac
        echo "build=$build" >> "$GITHUB_OUTPUT"
        cd "$GITHUB_ACTION_PATH"
        hash=$(find Cargo.* compiler lints schema -type f -exec sha256sum {} + | LC_ALL=C sort | sha256sum)
        echo "hash=${hash%% *}" >> "$GITHUB_OUTPUT"

    - name: Restore envc
      id: restore
      if: inputs.tarball == ''
      uses: actions/cache/restore@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        path: ${{ runner.temp }}/envc
        key: envc-${{ steps.source.outputs.build }}-${{ runner.os }}-${{ runner.arch }}-${{ steps.source.outputs.hash }}

    - name: Compile envc
      if: inputs.tarball == ''
      shell: bash
      env:
        BUILD: ${{ steps.source.outputs.build }}
      # From here, cargo does not read the checked repository's settings.
      run: |
        cd "$GITHUB_ACTION_PATH"
        flags=()
        test "$BUILD" = full || flags=(--no-default-features --profile small)
        test -x "$RUNNER_TEMP/envc/bin/envc" ||
          cargo install --locked --path . --root "$RUNNER_TEMP/envc" "${flags[@]}"

    # Now, since a cache that is saved at the job's end is lost whenever the check fails.
    - name: Save envc
      if: inputs.tarball == '' && steps.restore.outputs.cache-hit != 'true'
      uses: actions/cache/save@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        path: ${{ runner.temp }}/envc
        key: ${{ steps.restore.outputs.cache-primary-key }}

    - name: Let envc make namespaces
      if: inputs.sandbox == 'true'
      shell: bash
      run: |
        if [ "$(sysctl -n kernel.apparmor_restrict_unprivileged_userns 2>/dev/null)" = 1 ]; then
          sed "s|/usr/bin/envc|$RUNNER_TEMP/envc/bin/envc|" "$GITHUB_ACTION_PATH/compiler/dev/dist/files/apparmor" |
            sudo apparmor_parser --replace
        fi

    - name: Run envc
      shell: bash
      env:
        ARGS: ${{ inputs.args }}
      run: | # zizmor: ignore[github-env] The path is the runner's own.
        echo "$RUNNER_TEMP/envc/bin" >> "$GITHUB_PATH"
        read -ra words <<< "${ARGS//$'\n'/ }"
        if [ "${#words[@]}" != 0 ]; then
          "$RUNNER_TEMP/envc/bin/envc" "${words[@]}"
        fi
