name: test

on: [push, pull_request]

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        include:
          # lavapipe, Metal's virtual device, and DX12's WARP.
          - { system: ubuntu-latest, plain: 0 }
          - { system: ubuntu-latest, plain: 1 }
          - { system: macos-latest, plain: 0, ffmpeg: brew install ffmpeg }
          - { system: windows-latest, plain: 0, ffmpeg: choco install ffmpeg --no-progress }
    runs-on: ${{ matrix.system }}
    timeout-minutes: 90
    defaults:
      run:
        shell: bash
    env:
      SEMCAST_PLAIN: ${{ matrix.plain }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.100 --profile minimal --component clippy,rustfmt && rustup default 1.100
      - if: matrix.ffmpeg
        run: ${{ matrix.ffmpeg }}
      - run: cargo fmt --check
      - run: cargo clippy --locked --all-targets -- -D warnings
      - run: scripts/test
