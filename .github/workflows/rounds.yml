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
    secrets:
      remote_cache: { required: false }

permissions:
  contents: read

jobs:
  first:
    uses: ./.github/workflows/job.yml
    with:
      step: ${{ inputs.step }}
      target: ${{ inputs.target }}
      runner: ${{ inputs.runner }}
      profile: ${{ inputs.profile }}
      shard: ${{ inputs.shard }}
      number: ${{ inputs.number }}
      suite: ${{ inputs.suite }}
      device: ${{ inputs.device }}
      last_round: false
    secrets:
      remote_cache: ${{ secrets.remote_cache }}

  second:
    needs: first
    if: needs.first.outputs.unfinished == 'true'
    uses: ./.github/workflows/job.yml
    with:
      step: ${{ inputs.step }}
      target: ${{ inputs.target }}
      runner: ${{ inputs.runner }}
      profile: ${{ inputs.profile }}
      shard: ${{ inputs.shard }}
      number: ${{ inputs.number }}
      suite: ${{ inputs.suite }}
      device: ${{ inputs.device }}
      last_round: false
    secrets:
      remote_cache: ${{ secrets.remote_cache }}

  third:
    needs: second
    if: needs.second.outputs.unfinished == 'true'
    uses: ./.github/workflows/job.yml
    with:
      step: ${{ inputs.step }}
      target: ${{ inputs.target }}
      runner: ${{ inputs.runner }}
      profile: ${{ inputs.profile }}
      shard: ${{ inputs.shard }}
      number: ${{ inputs.number }}
      suite: ${{ inputs.suite }}
      device: ${{ inputs.device }}
      last_round: true
    secrets:
      remote_cache: ${{ secrets.remote_cache }}
