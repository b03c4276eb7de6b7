name: One step in one job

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
      last_round: { type: boolean, default: true }
    secrets:
      remote_cache: { required: false }
    outputs:
      unfinished:
        value: ${{ jobs.run.outputs.unfinished }}

permissions:
  contents: read

jobs:
  run:
    name: ${{ inputs.step }} ${{ inputs.target }} ${{ inputs.shard }}
    runs-on: ${{ inputs.runner }}
    timeout-minutes: 360
    outputs:
      unfinished: ${{ steps.step.outputs.unfinished }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: ./.github/actions/nox
      # A compile shard takes its own earlier rounds' objects, and the link takes everyone's.
      - if: inputs.step == 'compile' || inputs.step == 'link'
        uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: cache@${{ inputs.target }}@${{ inputs.step == 'link' && '*' || format('compile-{0}', inputs.number) }}
          path: compiler-cache
          merge-multiple: true
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: dist@${{ inputs.target }}@*
          path: dist
          merge-multiple: true
      - id: step
        run: nox -s ci
        env:
          KILN_STEP: ${{ inputs.step }}
          KILN_TARGET: ${{ inputs.target }}
          KILN_PROFILE: ${{ inputs.profile }}
          KILN_SHARD: ${{ inputs.shard }}
          KILN_SUITE: ${{ inputs.suite }}
          KILN_DEVICE: ${{ inputs.device }}
          KILN_LAST_ROUND: ${{ inputs.last_round }}
          TORCHKILN_REMOTE_CACHE: ${{ secrets.remote_cache }}
          TORCHKILN_REMOTE_CACHE_READ_ONLY: ${{ github.event_name == 'pull_request' }}
      - if: ${{ !cancelled() && (inputs.step == 'compile' || steps.step.outputs.unfinished == 'true') }}
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: cache@${{ inputs.target }}@${{ inputs.step }}-${{ inputs.number }}
          path: compiler-cache
          compression-level: 0
          if-no-files-found: ignore
          overwrite: true
          retention-days: 3
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: dist@${{ inputs.target }}@${{ inputs.step }}-${{ inputs.number }}
          path: outbox
          if-no-files-found: ignore
          overwrite: true
