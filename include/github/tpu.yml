# Compares each pull request with main on one TPU. Copy it to .github/workflows/.
# docs/guides/ci.md says what to set up first.
name: TPU

on:
  pull_request:
    branches: [main]
  schedule:
    - cron: "17 * * * *"

permissions:
  contents: read

env:
  SUITE: ci/tpu.yaml
  # tpuflow as pip takes it, at a fixed version.
  PACKAGE: ${{ vars.TPUFLOW_PACKAGE }}
  TPUFLOW_PROJECT: ${{ vars.TPUFLOW_PROJECT }}
  # Not the nightly's, so that CI's secret opens none of the nightly's TPUs.
  TPUFLOW_DEPLOYMENT: github-${{ github.repository_id }}

jobs:
  # It needs no credentials, so it serves forks too.
  check:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - uses: actions/setup-python@v5
        with: {python-version: "3.11"}
      - run: pip install "$PACKAGE"
      - name: Check
        run: tpuflow check "$SUITE"

  compare:
    needs: check
    # Forks and Dependabot get no secrets, and their code must not run on your TPUs.
    if: >-
      github.event.pull_request.head.repo.full_name == github.repository
      && github.actor != 'dependabot[bot]'
    runs-on: ubuntu-latest
    timeout-minutes: 240
    # A new push waits, since a cancelled job has only seconds to give its TPU back.
    concurrency:
      group: tpu-${{ github.event.pull_request.number }}
      cancel-in-progress: false
    permissions:
      contents: read
      id-token: write
      pull-requests: write
    steps:
      # HEAD is the pull request merged into main, and its first parent is main.
      - uses: actions/checkout@v4
        with: {fetch-depth: 2, persist-credentials: false}
      - uses: actions/setup-python@v5
        with: {python-version: "3.11"}
      - run: pip install "$PACKAGE"
      - uses: google-github-actions/auth@v2
        with:
          workload_identity_provider: ${{ vars.GCP_WORKLOAD_IDENTITY_PROVIDER }}
          service_account: ${{ vars.GCP_SERVICE_ACCOUNT }}
      - name: Compare
        timeout-minutes: 210
        env:
          TPUFLOW_SECRET: ${{ secrets.TPUFLOW_SECRET }}
        # With `exec`, the signal of a cancelled job reaches tpuflow.
        run: >-
          exec tpuflow compare "$SUITE" --base HEAD~1 --head HEAD
          --max-time 1h --format markdown > "$RUNNER_TEMP/report.md"
      - name: Release
        if: always()
        env:
          TPUFLOW_SECRET: ${{ secrets.TPUFLOW_SECRET }}
        run: tpuflow release --killed
      - name: Report
        if: ${{ !cancelled() }}
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
        run: |
          if [ -s "$RUNNER_TEMP/report.md" ]; then
            cat "$RUNNER_TEMP/report.md" >> "$GITHUB_STEP_SUMMARY"
            gh pr comment "$NUMBER" --repo "$GITHUB_REPOSITORY" --body-file "$RUNNER_TEMP/report.md"
          fi

  # Deletes what a lost runner has left, once it has expired.
  sweep:
    if: github.event_name == 'schedule'
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      contents: read
      id-token: write
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - uses: actions/setup-python@v5
        with: {python-version: "3.11"}
      - run: pip install "$PACKAGE"
      - uses: google-github-actions/auth@v2
        with:
          workload_identity_provider: ${{ vars.GCP_WORKLOAD_IDENTITY_PROVIDER }}
          service_account: ${{ vars.GCP_SERVICE_ACCOUNT }}
      - name: Sweep
        run: tpuflow sweep --yes
