#!/usr/bin/env bash
# shellcheck source=tests/end_to_end/common.sh
source "$(dirname "$0")/common.sh"
command -v curl >/dev/null || skip "curl is not installed"

# A machine with no package manager, and a local release that holds a stand-in for micromamba.
mkdir bin release
for tool in bash cat chmod curl cut mkdir mv rm sed sha256sum shasum uname; do
  if path=$(type -P $tool); then ln -s "$path" bin/; fi
done
for platform in linux-64 linux-aarch64 osx-64 osx-arm64; do
  # shellcheck disable=SC2016
  printf '#!/bin/sh\nmkdir -p "$5" && echo "$@" >"$5/arguments"\n' >release/micromamba-$platform
  (sha256sum || shasum -a 256) <release/micromamba-$platform | cut -d' ' -f1 >release/micromamba-$platform.sha256
done
set_up() {
  # shellcheck disable=SC2016
  PATH=$PWD/bin GVI_TOOLS=$PWD/tools GVI_MICROMAMBA_URL=file://$PWD/$1 \
    bash -ec 'source "$0/cmake/environment.sh"; activate "$0/environment.yml"' "$root"
}

set_up release
grep 'create .*environment.yml' tools/gvi/arguments
rm -r tools
fails 1 'install micromamba, mamba or conda' set_up nowhere
for file in release/*64; do echo altered >>"$file"; done
fails 1 'published checksum' set_up release
[[ ! -e tools/micromamba ]]
