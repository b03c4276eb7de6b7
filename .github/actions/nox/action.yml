name: Set up nox
description: Install Python, and nox with uv.
inputs:
  python:
    description: The Python that runs nox and torchkiln
    default: "3.12"
runs:
  using: composite
  steps:
    - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
      with:
        python-version: ${{ inputs.python }}
    - run: python -m pip install --requirement ci/requirements.txt
      shell: bash
