name: Release

on:
  push:
    tags: ["v*"]
  # A rehearsal, which does everything but publish.
  workflow_dispatch:

permissions: {}

concurrency: release-${{ github.ref }}

defaults:
  run:
    shell: bash

env:
  RUSTUP_TOOLCHAIN: 1.95.0

# No job restores a cache, so nothing that another run wrote can reach a release.
jobs:
  version:
    name: Compare the tag with the version
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    permissions:
      contents: read
    outputs:
      version: ${{ steps.compare.outputs.version }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - id: compare
        run: |
          version=$(sed -n '/^\[workspace.package\]/,/^$/s/^version = "\(.*\)"$/\1/p' Cargo.toml)
          if [[ ! $version =~ ^[0-9]+\.[0-9]+\.[0-9]+$ ]]; then
            echo "::error::The version is '$version', but a wheel and a .deb agree only on three numbers."
            exit 1
          fi
          if [ "$GITHUB_REF_TYPE" = tag ] && [ "$GITHUB_REF_NAME" != "v$version" ]; then
            echo "::error::The tag is $GITHUB_REF_NAME, but Cargo.toml's version is $version. Change one."
            exit 1
          fi
          echo "version=$version" >> "$GITHUB_OUTPUT"

  test:
    name: Test
    needs: version
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - run: .github/as-root .ci/run

  machines:
    name: Run the slow tests
    needs: version
    runs-on: ubuntu-24.04
    timeout-minutes: 300
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - run: .github/as-root cargo xtask machines

  build:
    name: Build on ${{ matrix.runner }}
    needs: version
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel, windows-2025]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --no-self-update
      - run: cargo xtask dist
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: ${{ matrix.runner }}
          path: target/dist
          if-no-files-found: error
          retention-days: 7

  smoke:
    name: Install and try on ${{ matrix.runner }}
    needs: [version, build]
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel, windows-2025]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 20
    permissions:
      contents: read
    env:
      VERSION: ${{ needs.version.outputs.version }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: ${{ matrix.runner }}
          path: dist
      - name: The tarball
        if: runner.os != 'Windows'
        run: |
          tar -xf dist/*.tar.gz
          .github/smoke "$PWD"/envc-*/bin/envc "$VERSION"
      - name: The zip file
        if: runner.os == 'Windows'
        run: |
          7z x dist/*.zip
          .github/smoke "$PWD"/envc-*/bin/envc.exe "$VERSION"
      - name: The wheel, whose program is static
        if: runner.os == 'Linux'
        run: |
          python3 -m venv python
          python/bin/pip install --no-index dist/*.whl
          file python/bin/envc | grep -E 'static(ally|-pie) linked'
          .github/smoke "$PWD/python/bin/envc" "$VERSION"
      - name: The .deb, and a task as an ordinary user under AppArmor
        if: runner.os == 'Linux'
        run: |
          sudo apt-get -qq update
          sudo apt-get -qq install --yes ./dist/*.deb
          .github/smoke /usr/bin/envc "$VERSION" task

  # The only job that can write. It runs none of the repository's code.
  publish:
    name: Publish
    if: github.event_name == 'push'
    needs: [test, machines, smoke]
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    environment: release
    permissions:
      contents: write # To make the release.
      id-token: write # To sign its provenance.
      attestations: write # To store that.
    steps:
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          path: built
      - name: Check each builder's sums, and join them
        run: |
          mkdir release
          for folder in built/*; do
            (cd "$folder" && sha256sum --check --strict SHA256SUMS)
            cut -d ' ' -f 3 "$folder/SHA256SUMS" | xargs -I {} ln "$folder/{}" release
          done
          sort -k 2 built/*/SHA256SUMS > release/SHA256SUMS
      - uses: actions/attest@1e69f48acb82d1966a394da916b4c1698aa569d6 # v4.2.2
        with:
          subject-path: release/*
      - name: Make the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: gh release create "$GITHUB_REF_NAME" release/* --verify-tag --notes 'CHANGELOG.md lists the changes.'
