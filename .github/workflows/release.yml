# Builds and tests every wheel. A tag such as v0.1.0 also publishes them, as a trusted publisher of PyPI.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel, windows-2025]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: python -m pip install "pip>=25.1"
      - if: runner.os == 'Linux'
        run: scripts/wheel
      - if: runner.os != 'Linux'
        run: python -m pip wheel --no-deps --wheel-dir dist .
      - run: cargo test --locked --package gdmkit-core
      - name: Run the main job on the wheel
        run: |
          python -m pip install "$(echo dist/*.whl)[all]" --group test
          gdmkit demo --out fit
          gdmkit score fit/model.json fit/responses.csv --out scores
          gdmkit diagnose fit/model.json fit/responses.csv --out diagnostics
          gdmkit report fit
      # The tests use POSIX signals, pipes and permissions.
      - if: runner.os != 'Windows'
        # The real data may not be published, and under CI=true their absence fails the tests that read them.
        run: CI=false python -m pytest
      - uses: actions/upload-artifact@v6
        with:
          name: wheel-${{ matrix.runner }}
          path: dist

  sdist:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v6
      - name: Check that the tag is the version
        if: github.ref_type == 'tag'
        run: grep --fixed-strings --line-regexp "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      # This also builds a wheel from the sdist, which proves it whole.
      - run: pipx run build
      - uses: actions/upload-artifact@v6
        with:
          name: sdist
          path: dist/*.tar.gz

  publish:
    if: github.ref_type == 'tag'
    needs: [wheel, sdist]
    runs-on: ubuntu-24.04
    environment: pypi
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v7
        with:
          merge-multiple: true
          path: dist
      - uses: pypa/gh-action-pypi-publish@release/v1
