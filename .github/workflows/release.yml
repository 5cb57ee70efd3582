# Builds the wheels, the archives and the image of a tag, and keeps them as the run's artifacts. It publishes nothing.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  packages:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: scripts/release
      - name: Check that the tag names this version
        run: test -f "dist/truenear-${GITHUB_REF_NAME#v}-py3-none-any.whl"
      - run: scripts/check-deploy wheels
      - uses: actions/upload-artifact@v4
        with:
          name: packages-${{ matrix.runner }}
          path: dist/
          if-no-files-found: error

  image:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: docker build --tag "truenear:${GITHUB_REF_NAME#v}" .
      - run: docker run --rm "truenear:${GITHUB_REF_NAME#v}" devices
      - run: docker save --output image.tar "truenear:${GITHUB_REF_NAME#v}"
      - uses: actions/upload-artifact@v4
        with:
          name: image-${{ matrix.runner }}
          path: image.tar
          if-no-files-found: error
