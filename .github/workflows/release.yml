# A tag such as v0.2.0 publishes the wheels and the sdist as a GitHub release, and the manual on
# GitHub Pages. Nothing goes to a package index, where the name sparsewire is someone else's.
#
# Once, in the repository's settings: make GitHub Actions the source of Pages, and let tags v*
# deploy to the environment github-pages.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

concurrency: release

jobs:
  tag:
    runs-on: ubuntu-latest
    timeout-minutes: 5
    steps:
      - uses: actions/checkout@v6
      - run: scripts/release-notes "$GITHUB_REF_NAME"

  build:
    needs: tag
    uses: ./.github/workflows/ci.yml

  files:
    needs: build
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v6
      - uses: actions/download-artifact@v8
        with:
          pattern: dist-*
          merge-multiple: true
          path: dist
      - run: scripts/release-notes "$GITHUB_REF_NAME" >notes.md
      - run: gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --notes-file notes.md
        env:
          GH_TOKEN: ${{ github.token }}

  site:
    needs: files
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - id: deploy
        uses: actions/deploy-pages@v5
