name: Release

# Releases the version in ovaction/__init__.py. See CONTRIBUTING.md.
on: workflow_dispatch

permissions: {}

concurrency: release

jobs:
  ci:
    uses: ./.github/workflows/ci.yml
    permissions:
      contents: read

  # Each is built on its own kind of machine, and pushed under a tag that names it.
  image:
    needs: ci
    if: github.ref_name == github.event.repository.default_branch
    strategy:
      matrix:
        include:
          - { architecture: amd64, runner: ubuntu-24.04 }
          - { architecture: arm64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    permissions:
      contents: read
      packages: write # the image
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0
          persist-credentials: false
      - name: Build, try and push the image
        env:
          ARCHITECTURE: ${{ matrix.architecture }}
          GH_TOKEN: ${{ github.token }}
        run: |
          version=$(sed -n 's/^__version__ = "\(.*\)"/\1/p' ovaction/__init__.py)
          if git rev-parse --quiet --verify "refs/tags/v$version"; then
            echo "::error::v$version is already released. Raise __version__ first."
            exit 1
          fi
          tag="ghcr.io/${GITHUB_REPOSITORY,,}:$version-$ARCHITECTURE"
          docker build --tag "$tag" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
            --label "org.opencontainers.image.revision=$GITHUB_SHA" .
          docker run --rm --volume "$PWD/examples/zoo:/models:ro" "$tag" run /models
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker push "$tag"

  release:
    needs: image
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      contents: write # the tags and the release
      packages: write # the image
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0
          persist-credentials: false
      - name: Publish one image for both architectures
        id: image
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          version=$(sed -n 's/^__version__ = "\(.*\)"/\1/p' ovaction/__init__.py)
          image="ghcr.io/${GITHUB_REPOSITORY,,}"
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker buildx imagetools create --tag "$image:$version" --tag "$image:${version%%.*}" \
            "$image:$version-amd64" "$image:$version-arm64"
          digest=$(docker buildx imagetools inspect --format '{{json .Manifest}}' "$image:$version" | jq -r .digest)
          pinned="$image@$digest"
          docker logout ghcr.io
          if ! docker pull "$pinned"; then
            echo "::error::Users can't pull the image. Make its package public, then run this workflow again."
            exit 1
          fi
          printf 'version=%s\npinned=%s\n' "$version" "$pinned" >>"$GITHUB_OUTPUT"
      - name: Tag a commit whose action.yml pulls that image
        env:
          GH_TOKEN: ${{ github.token }}
          VERSION: ${{ steps.image.outputs.version }}
          PINNED: ${{ steps.image.outputs.pinned }}
        run: |
          sed -i "s|^  image: Dockerfile$|  image: docker://$PINNED|" action.yml
          git -c user.name='github-actions[bot]' -c user.email='41898282+github-actions[bot]@users.noreply.github.com' \
            commit --message "Release $VERSION" action.yml
          gh auth setup-git
          git push --atomic origin "HEAD:refs/tags/v$VERSION" "+HEAD:refs/tags/v${VERSION%%.*}"
          gh release create "v$VERSION" --verify-tag --generate-notes
