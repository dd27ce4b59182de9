# Copy this file to .github/workflows/. It expects the files from docs/gate.md (ours.py, gate.toml and
# results/baseline), and GitHub Pages configured to deploy from Actions.
name: bench

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.14"
      - name: Install
        env:
          # A repository variable: the git URL of bench, with @COMMIT to pin it.
          BENCH_URL: ${{ vars.BENCH_URL }}
        run: pip install "git+$BENCH_URL"
      - name: Run the suite
        # `bench run` exits with 1 if a cell fails. Continue, so that `bench compare` checks whether the failure is new.
        # Create the baseline with the same --precision: `auto` depends on the runner's hardware.
        run: bench run --suite gate.toml --plugin ours.py --precision fp32 --out results/runs/gate || test $? -eq 1
      - name: Write the leaderboard
        run: |
          mkdir leaderboard
          bench report results/baseline results/runs/gate --format markdown --output leaderboard/index.md
          cat leaderboard/index.md >> "$GITHUB_STEP_SUMMARY"
      - name: Compare with the baseline
        shell: bash
        run: bench compare results/baseline results/runs/gate --tolerance time=off --format markdown | tee -a "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: leaderboard
          path: leaderboard

  publish:
    needs: gate
    if: github.event_name == 'push'
    runs-on: ubuntu-latest
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - uses: actions/download-artifact@v8
        with:
          name: leaderboard
      - uses: actions/jekyll-build-pages@v1
      - uses: actions/upload-pages-artifact@v5
      - id: deploy
        uses: actions/deploy-pages@v5
