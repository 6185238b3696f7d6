name: Prepare a runner
description: Python 3.11, and room for torch's CUDA libraries.
runs:
  using: composite
  steps:
    - run: sudo rm -rf /usr/share/dotnet /usr/local/lib/android /opt/ghc
      shell: bash
    - uses: actions/setup-python@v5
      with:
        python-version: "3.11"
