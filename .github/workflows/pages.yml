# Benchmarks each commit of main, keeps those results on the branch benchmark-results, and publishes
# the manual with the dashboard under /benchmarks. The dashboard also has the history on main.
name: Pages
on:
  push:
    branches: [main]
  workflow_dispatch:
concurrency: pages
permissions:
  contents: write
  pages: write
  id-token: write
jobs:
  publish:
    # The image decides the compiler, glibc and valgrind, which all move the counts.
    runs-on: ubuntu-24.04
    environment: github-pages
    env:
      RESULTS: asv_benchmarks/.asv/results
      # PyPI's torch for Linux would bring CUDA.
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
    steps:
      - uses: actions/checkout@v4.2.2
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v5.6.0
        with:
          python-version: "3.11.9"
      - uses: actions/setup-node@v4.4.0
        with:
          node-version: "22"
      - run: sudo apt-get update -qq && sudo apt-get install -qq -y valgrind
      - name: Fetch earlier results
        run: git worktree add "$RESULTS" benchmark-results || git worktree add --orphan -b benchmark-results "$RESULTS"
      - run: make times MACHINE=github BENCH=.
      - name: Keep the results
        working-directory: ${{ env.RESULTS }}
        run: |
          git add -A
          git -c user.name=github-actions -c user.email=github-actions@users.noreply.github.com \
            commit --allow-empty -m "Add the results for $GITHUB_SHA"
          git push origin benchmark-results
      - run: make dashboard docs && cp -r asv_benchmarks/.asv/html build/manual/benchmarks
      - uses: actions/upload-pages-artifact@v3.0.1
        with:
          path: build/manual
      - uses: actions/deploy-pages@v4.0.5
