name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:
    inputs:
      targets:
        description: Targets, such as linux-cuda or win-cuda; empty means all
        default: linux-cuda
      release:
        description: PyTorch release, such as 2.9, 2.9.1 or latest; empty means one that suits the GPU and the toolkit
      cuda:
        description: CUDA toolkit, such as 12.8; empty means one that suits the release and the GPU
      arch:
        description: GPU architectures or names, such as 8.6 or RTX 5090; empty means the target's
      python:
        description: Pythons, such as 3.12,3.13; empty means all that the release supports
        default: "3.12"
      extensions:
        description: Extensions to build against the wheel, such as torchvision,torchaudio; empty means none

permissions:
  contents: read

concurrency:
  group: release-${{ github.ref }}

jobs:
  plan:
    runs-on: ubuntu-24.04
    outputs:
      build: ${{ steps.plan.outputs.build }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: ./.github/actions/nox
      - id: plan
        run: nox -s ci -- plan
        env:
          KILN_TARGETS: ${{ inputs.targets }}
          KILN_CHOICES: ${{ toJSON(inputs) }}

  target:
    name: ${{ matrix.target }}
    needs: plan
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.build) }}
    uses: ./.github/workflows/target.yml
    with:
      target: ${{ matrix.target }}
      runner: ${{ matrix.runner }}
      choices: ${{ toJSON(inputs) }}
    secrets:
      remote_cache: ${{ secrets.TORCHKILN_REMOTE_CACHE }}

  # A target that failed does not hold the others back. The release's notes name it.
  publish:
    needs: [plan, target]
    if: ${{ !cancelled() && github.event_name == 'push' && needs.plan.result == 'success' }}
    runs-on: ubuntu-24.04
    environment: release
    permissions:
      attestations: write # to store the provenance
      contents: write # to create the release
      id-token: write # to sign the provenance
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: ./.github/actions/nox
      - run: nox -s ci -- prepare
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: dist@*@{link,merge,package}-0
          path: dist
          merge-multiple: true
      - run: nox -s ci -- gather
      - uses: actions/attest-build-provenance@a2bbfa25375fe432b6a289bc6b6cd05ecd0c4c32 # v4.1.0
        with:
          subject-checksums: release/SHA256SUMS
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: index
          path: outbox
          overwrite: true
      - run: nox -s ci -- publish
        env:
          GH_TOKEN: ${{ github.token }}
          KILN_TAG: ${{ github.ref_name }}
