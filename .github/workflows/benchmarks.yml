name: Benchmarks

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: benchmarks-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  compare:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      # HEAD is the pull request merged into its base, which is HEAD's first parent.
      - run: make bench-compare BASE=HEAD^1 NEW=HEAD

  history:
    if: github.event_name == 'push'
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Check out earlier results
        run: |
          if git show-ref --quiet origin/benchmark-history; then
            git worktree add .asv/results benchmark-history
          else
            git worktree add --orphan -b benchmark-history .asv/results
          fi
      # Runners have a new host name each time; one name keeps their results on one curve.
      - run: make bench-history MACHINE=github-ubuntu
      - name: Keep the results
        working-directory: .asv/results
        run: |
          git config user.name "github-actions[bot]"
          git config user.email "github-actions[bot]@users.noreply.github.com"
          git add .
          git commit --message "Add the results of $GITHUB_SHA"
          git push origin benchmark-history
      - uses: actions/upload-artifact@v7
        with:
          name: benchmark-graphs
          path: .asv/html
          include-hidden-files: true
