name: Release

# Releases the version in ovaction/__init__.py. See docs/releasing.md.
on: workflow_dispatch

permissions: {}

concurrency: release

jobs:
  ci:
    uses: ./.github/workflows/ci.yml
    permissions:
      contents: read

  release:
    needs: ci
    if: github.ref_name == github.event.repository.default_branch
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
      - name: Publish the image
        id: image
        env:
          GH_TOKEN: ${{ github.token }}
          REPOSITORY: ${{ github.repository }}
        run: |
          version=$(sed -n 's/^__version__ = "\(.*\)"/\1/p' ovaction/__init__.py)
          if git rev-parse --quiet --verify "refs/tags/v$version"; then
            echo "::error::v$version is already released. Raise __version__ first."
            exit 1
          fi
          image="ghcr.io/${REPOSITORY,,}"
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker build --tag "$image:$version" --tag "$image:${version%%.*}" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$REPOSITORY" \
            --label "org.opencontainers.image.revision=$GITHUB_SHA" .
          docker push --all-tags "$image"
          pinned=$(docker inspect --format '{{index .RepoDigests 0}}' "$image:$version")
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
