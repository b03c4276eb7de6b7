name: One step, continued in further jobs while its time budget runs out

on:
  workflow_call:
    inputs:
      step: { type: string, required: true }
      target: { type: string, required: true }
      runner: { type: string, required: true }
      profile: { type: string, default: release }
      shard: { type: string, default: "" }
      number: { type: string, default: "0" }
      suite: { type: string, default: "" }
      device: { type: string, default: "" }
      choices: { type: string, default: "" }
    secrets:
      remote_cache: { required: false }

permissions:
  contents: read

env:
  KILN_STEP: ${{ inputs.step }}
  KILN_TARGET: ${{ inputs.target }}
  KILN_PROFILE: ${{ inputs.profile }}
  KILN_CHOICES: ${{ inputs.choices }}
  KILN_SHARD: ${{ inputs.shard }}
  KILN_NUMBER: ${{ inputs.number }}
  KILN_SUITE: ${{ inputs.suite }}
  KILN_DEVICE: ${{ inputs.device }}
  KILN_LAST_ROUND: false

jobs:
  first:
    name: ${{ inputs.step }} ${{ inputs.target }} ${{ inputs.shard }}
    runs-on: ${{ inputs.runner }}
    outputs:
      unfinished: ${{ steps.step.outputs.unfinished }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - id: step
        uses: ./.github/actions/step
        with:
          remote_cache: ${{ secrets.remote_cache }}

  second:
    name: ${{ inputs.step }} ${{ inputs.target }} ${{ inputs.shard }}, round 2
    needs: first
    if: needs.first.outputs.unfinished == 'true'
    runs-on: ${{ inputs.runner }}
    outputs:
      unfinished: ${{ steps.step.outputs.unfinished }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - id: step
        uses: ./.github/actions/step
        with:
          remote_cache: ${{ secrets.remote_cache }}

  third:
    name: ${{ inputs.step }} ${{ inputs.target }} ${{ inputs.shard }}, round 3
    needs: second
    if: needs.second.outputs.unfinished == 'true'
    runs-on: ${{ inputs.runner }}
    env:
      KILN_LAST_ROUND: true
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - id: step
        uses: ./.github/actions/step
        with:
          remote_cache: ${{ secrets.remote_cache }}
