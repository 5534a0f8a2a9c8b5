name: Wheels
on:
  push:
    tags: ["v*"]
  workflow_dispatch:
permissions:
  contents: read
jobs:
  # With the compilers that `make test-windows` and `make test-arm` test.
  build:
    strategy:
      fail-fast: false
      matrix:
        platform: [linux-64, linux-aarch64, win-64]
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4.2.2
      - uses: mamba-org/setup-micromamba@v2.0.5
        with:
          micromamba-version: 2.3.2-0
      - run: make wheels PLATFORMS=${{ matrix.platform }}
      - uses: actions/upload-artifact@v4.6.2
        with:
          name: ${{ matrix.platform }}
          path: dist
  # `make wheels` has tried these only under QEMU and Wine.
  try:
    needs: build
    strategy:
      fail-fast: false
      matrix:
        include:
          - { platform: linux-aarch64, os: ubuntu-24.04-arm, torch: 2.9.1 }
          - { platform: win-64, os: windows-2025, torch: 2.13.0 }
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4.2.2
      - uses: actions/setup-python@v5.6.0
        with:
          python-version: "3.12"
      - uses: actions/download-artifact@v4.3.0
        with:
          name: ${{ matrix.platform }}
          path: dist
      - run: python -m pip install numpy lightgbm torch==${{ matrix.torch }}
      - run: python -m pip install --no-index --find-links dist --only-binary lossext lossext
      - run: python tests/check_installed.py
  macos:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-15, macos-15-intel]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4.2.2
      - uses: mamba-org/setup-micromamba@v2.0.5
        with:
          micromamba-version: 2.3.2-0
      - run: pipx run cibuildwheel==3.2.1 --output-dir dist
      - uses: actions/upload-artifact@v4.6.2
        with:
          name: ${{ matrix.os }}
          path: dist
