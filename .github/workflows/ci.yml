name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call: # release.yml publishes what these jobs upload

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    # About twice what each tier takes on two cores.
    timeout-minutes: ${{ github.event_name == 'pull_request' && 45 || 100 }}
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          # The last one is the default python3.
          python-version: |
            3.13
            3.12
            3.11
      - uses: mamba-org/setup-micromamba@v3 # for actionlint
        with:
          init-shell: none
      - run: .ci/run ${{ github.event_name != 'pull_request' && '--full' || '' }}
        env:
          TORCH_BUILD: "" # the default index has no build that is only for the CPU
      - uses: actions/upload-pages-artifact@v5
        with:
          path: build/site
          retention-days: 7

  sdist:
    runs-on: ubuntu-latest
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v6
      - run: pipx run build --sdist
      - uses: actions/upload-artifact@v7
        with:
          name: dist-sdist
          path: dist/*.tar.gz
          if-no-files-found: error

  # Each wheel is built from the sdist, which tests that too. It is then installed, and runs the demo.
  wheels:
    needs: sdist
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, ubuntu-24.04-arm, macos-latest, macos-15-intel]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - uses: actions/download-artifact@v8
        with:
          name: dist-sdist
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install 'cibuildwheel>=3,<4'
      - run: cibuildwheel --output-dir dist ./*.tar.gz
      - uses: actions/upload-artifact@v7
        with:
          name: dist-${{ matrix.os }}
          path: dist/*.whl
          if-no-files-found: error
