# Benchmarks each commit of main, keeps the results on the branch benchmark-results, and publishes
# the manual with the dashboard under /benchmarks.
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
    runs-on: ubuntu-latest
    environment: github-pages
    env:
      RESULTS: asv_benchmarks/.asv/results
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Fetch earlier results
        run: git worktree add "$RESULTS" benchmark-results || git worktree add --orphan -b benchmark-results "$RESULTS"
      - run: make dashboard MACHINE=github COMMITS='main^!'
      - name: Keep the results
        working-directory: ${{ env.RESULTS }}
        run: |
          git add -A
          git -c user.name=github-actions -c user.email=github-actions@users.noreply.github.com \
            commit --allow-empty -m "Add the results for $GITHUB_SHA"
          git push origin benchmark-results
      - run: make docs && cp -r asv_benchmarks/.asv/html build/manual/benchmarks
      - uses: actions/upload-pages-artifact@v3
        with:
          path: build/manual
      - uses: actions/deploy-pages@v4
