name: One target, from compile shards to packages

on:
  workflow_call:
    inputs:
      target: { type: string, required: true }
      runner: { type: string, required: true }
    secrets:
      remote_cache: { required: false }

permissions:
  contents: read

jobs:
  plan:
    runs-on: ubuntu-24.04
    outputs:
      compile: ${{ steps.plan.outputs.compile }}
      test: ${{ steps.plan.outputs.test }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: ./.github/actions/nox
      - id: plan
        run: nox -s ci -- plan
        env:
          KILN_TARGETS: ${{ inputs.target }}

  compile:
    needs: plan
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.compile) }}
    uses: ./.github/workflows/rounds.yml
    with:
      step: compile
      target: ${{ inputs.target }}
      runner: ${{ matrix.runner }}
      shard: ${{ matrix.shard }}
      number: ${{ matrix.number }}
    secrets:
      remote_cache: ${{ secrets.remote_cache }}

  link:
    needs: compile
    uses: ./.github/workflows/rounds.yml
    with:
      step: link
      target: ${{ inputs.target }}
      runner: ${{ inputs.runner }}
    secrets:
      remote_cache: ${{ secrets.remote_cache }}

  audit:
    needs: link
    uses: ./.github/workflows/job.yml
    with:
      step: audit
      target: ${{ inputs.target }}
      runner: ubuntu-24.04

  test:
    needs: [plan, audit]
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.test) }}
    uses: ./.github/workflows/rounds.yml
    with:
      step: test
      target: ${{ inputs.target }}
      runner: ${{ matrix.runner }}
      shard: ${{ matrix.shard }}
      number: ${{ matrix.number }}
      suite: ${{ matrix.suite }}
      device: ${{ matrix.device }}

  merge:
    needs: test
    if: ${{ !cancelled() && needs.test.result != 'skipped' }}
    uses: ./.github/workflows/job.yml
    with:
      step: merge
      target: ${{ inputs.target }}
      runner: ubuntu-24.04

  package:
    needs: [test, merge]
    uses: ./.github/workflows/job.yml
    with:
      step: package
      target: ${{ inputs.target }}
      runner: ubuntu-24.04
