# Copy to .github/workflows/ in the repository that holds your kernels and campaign.toml, and set the
# repository variable FOLDFUZZ_GIT to the address of foldfuzz's repository.
name: foldfuzz nightly

on:
  schedule:
    - cron: "17 1 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency: foldfuzz-nightly

jobs:
  campaign:
    runs-on: ubuntu-24.04
    timeout-minutes: 300
    steps:
      - uses: actions/checkout@v4

      - name: Install PoCL and foldfuzz
        env:
          FOLDFUZZ_GIT: ${{ vars.FOLDFUZZ_GIT }}
        run: |
          sudo apt-get update
          sudo apt-get install --yes pocl-opencl-icd opencl-c-headers oclgrind
          cargo install --locked --git "${FOLDFUZZ_GIT:?set the repository variable FOLDFUZZ_GIT}" foldfuzz

      - name: Restore the earlier nights
        id: earlier
        uses: actions/cache/restore@v4
        with:
          path: |
            nights
            corpus
          key: foldfuzz-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: foldfuzz-

      - name: Say if there is no baseline
        if: steps.earlier.outputs.cache-matched-key == ''
        run: echo "::warning::No earlier night is in the cache, so every open finding counts as new."

      # The cache may hold older copies of cases that have since been committed.
      - name: Prefer the committed corpus
        run: git checkout -- .

      - name: Run the campaign
        run: foldfuzz campaign campaign.toml

      - name: Show the summary
        id: night
        if: always()
        run: |
          night=$(find nights -maxdepth 1 -name '2*' | sort | tail -n 1)
          cat "$night/summary.md" >>"$GITHUB_STEP_SUMMARY"
          echo "folder=$night" >>"$GITHUB_OUTPUT"

      - name: Save the nights
        if: always()
        uses: actions/cache/save@v4
        with:
          path: |
            nights
            corpus
          key: foldfuzz-${{ github.run_id }}-${{ github.run_attempt }}

      - name: Upload the reports
        if: always() && steps.night.outputs.folder
        uses: actions/upload-artifact@v4
        with:
          name: foldfuzz-night-${{ github.run_attempt }}
          path: |
            ${{ steps.night.outputs.folder }}
            nights/findings
            corpus
