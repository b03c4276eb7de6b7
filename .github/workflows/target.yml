name: One target, from compile shards to packages

on:
  workflow_call:
    inputs:
      target: { type: string, required: true }
      runner: { type: string, required: true }
      choices: { type: string, default: "" }
    secrets:
      remote_cache: { required: false }

permissions:
  contents: read

env:
  KILN_TARGET: ${{ inputs.target }}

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
          KILN_CHOICES: ${{ inputs.choices }}

  compile:
    needs: plan
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.compile) }}
    uses: ./.github/workflows/rounds.yml
    with:
      step: compile
      choices: ${{ inputs.choices }}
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
      choices: ${{ inputs.choices }}
      target: ${{ inputs.target }}
      runner: ${{ inputs.runner }}
    secrets:
      remote_cache: ${{ secrets.remote_cache }}

  audit:
    needs: link
    runs-on: ubuntu-24.04
    env:
      KILN_STEP: audit
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: ./.github/actions/step

  test:
    needs: [plan, audit]
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.test) }}
    uses: ./.github/workflows/rounds.yml
    with:
      step: test
      choices: ${{ inputs.choices }}
      target: ${{ inputs.target }}
      runner: ${{ matrix.runner }}
      shard: ${{ matrix.shard }}
      number: ${{ matrix.number }}
      suite: ${{ matrix.suite }}
      device: ${{ matrix.device }}

  merge:
    needs: test
    if: ${{ !cancelled() && needs.test.result != 'skipped' }}
    runs-on: ubuntu-24.04
    env:
      KILN_STEP: merge
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: ./.github/actions/step

  # The wheels that passed are packaged even if those for other Pythons did not.
  package:
    needs: merge
    if: ${{ !cancelled() && needs.merge.result != 'skipped' }}
    runs-on: ubuntu-24.04
    env:
      KILN_STEP: package
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: ./.github/actions/step
