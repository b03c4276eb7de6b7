name: Run one step for one target
description: Take the artifacts that the step needs, run it, and upload what it made. Its settings are the job's KILN_* variables.
inputs:
  remote_cache:
    description: The address of a remote compiler cache
    default: ""
outputs:
  unfinished:
    description: Whether the time budget ran out, so that another job must continue
    value: ${{ steps.step.outputs.unfinished }}
runs:
  using: composite
  steps:
    - uses: ./.github/actions/nox
    - id: prepare
      run: nox -s ci -- prepare
      shell: bash
    - if: steps.prepare.outputs.cache
      uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
      with:
        pattern: ${{ steps.prepare.outputs.cache }}
        path: compiler-cache
        merge-multiple: true
    - if: steps.prepare.outputs.dist
      uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
      with:
        pattern: ${{ steps.prepare.outputs.dist }}
        path: dist
        merge-multiple: true
    # Not bash on Windows: Git's own link.exe would come before Visual Studio's.
    - id: step
      run: nox -s ci
      shell: ${{ runner.os == 'Windows' && 'pwsh' || 'bash' }}
      env:
        TORCHKILN_REMOTE_CACHE: ${{ inputs.remote_cache }}
        TORCHKILN_REMOTE_CACHE_READ_ONLY: ${{ github.event_name == 'pull_request' }}
    - if: ${{ !cancelled() && (env.KILN_STEP == 'compile' || steps.step.outputs.unfinished == 'true') }}
      uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
      with:
        name: cache@${{ steps.prepare.outputs.job }}
        path: compiler-cache
        compression-level: 0
        if-no-files-found: ignore
        overwrite: true
        retention-days: 3
    - if: ${{ !cancelled() }}
      uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
      with:
        name: dist@${{ steps.prepare.outputs.job }}
        path: outbox
        if-no-files-found: ignore
        overwrite: true
