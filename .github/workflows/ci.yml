name: CI
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
env:
  # PyPI's torch for Linux would bring CUDA.
  PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
jobs:
  check:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4.2.2
      - uses: actions/setup-python@v5.6.0
        with:
          python-version: "3.11"
      - run: bash .ci/run
  other-torch-versions:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4.2.2
      - uses: mamba-org/setup-micromamba@v2.0.5
        with:
          micromamba-version: 2.3.2-0
      - run: make test-torch lint-workflows
  speed:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4.2.2
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v5.6.0
        with:
          python-version: "3.11"
      - run: sudo apt-get update -qq && sudo apt-get install -qq -y valgrind
      - run: make regressions BASE=origin/main
