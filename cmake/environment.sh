# shellcheck shell=bash
# Makes and activates conda-forge environments. The caller sets `root` to the checkout.
#
#   GVI_TOOLS           where environments and caches go; .tools by default
#   GVI_MICROMAMBA_URL  the folder that holds micromamba-PLATFORM and its .sha256

tools=${GVI_TOOLS:-${root:?}/.tools}
micromamba_url=${GVI_MICROMAMBA_URL:-https://github.com/mamba-org/micromamba-releases/releases/latest/download}

fail() {
  echo "run: $*" >&2
  exit 1
}

sha256() {
  if command -v sha256sum >/dev/null; then sha256sum; else shasum -a 256; fi | cut -d' ' -f1
}

download_micromamba() {
  local advice="install micromamba, mamba or conda, and run this again" platform
  case $(uname -sm) in
    "Linux x86_64") platform=linux-64 ;;
    "Linux aarch64") platform=linux-aarch64 ;;
    "Darwin x86_64") platform=osx-64 ;;
    "Darwin arm64") platform=osx-arm64 ;;
    *) fail "there is no micromamba for $(uname -sm); $advice" ;;
  esac
  local url=$micromamba_url/micromamba-$platform part=$tools/micromamba.part published
  mkdir -p "$tools"
  if ! curl -fsL -o "$part" "$url" 2>/dev/null || ! published=$(curl -fsL "$url.sha256"); then
    fail "could not download $url with curl; $advice"
  fi
  if [[ $(sha256 <"$part") != "${published:0:64}" ]]; then
    rm "$part"
    fail "$url does not match its published checksum; $advice"
  fi
  chmod +x "$part"
  mv "$part" "$tools/micromamba"
}

# Sets `manager` to a program that can make environments.
find_manager() {
  manager=$(type -P micromamba || type -P mamba || type -P conda) && return
  manager=$tools/micromamba
  [[ -x $manager ]] || download_micromamba
  export MAMBA_ROOT_PREFIX=$tools/mamba
}

# activate FILE: makes the environment unless it already matches FILE. Sets `prefix` and CXX.
activate() {
  local wanted
  wanted=$(sha256 <"$1")
  prefix=$tools/$(sed -n 's/^name: //p' "$1")
  if [[ ! -f $prefix/.made-from || $(<"$prefix/.made-from") != "$wanted" ]]; then
    # Only what this script made, or began to make, is ever removed.
    if [[ -e $prefix || -L $prefix ]] && [[ ! -f $prefix/.made-from && ! -f $prefix.unfinished ]]; then
      fail "$prefix is in the way, and ./run did not make it; move it, or set GVI_TOOLS to another folder"
    fi
    find_manager
    echo "run: making the environment $prefix" >&2
    mkdir -p "$tools"
    : >"$prefix.unfinished"
    rm -rf "$prefix"
    local create=(create --yes)
    [[ $manager == *micromamba ]] || create=(env create --yes)
    "$manager" "${create[@]}" --quiet --prefix "$prefix" --file "$1" >&2 || {
      rm -rf "$prefix" "$prefix.unfinished"
      fail "$manager could not make the environment in $1"
    }
    echo "$wanted" >"$prefix/.made-from"
    rm "$prefix.unfinished"
  fi
  export PATH=$prefix/bin:$PATH
  if [[ -x $prefix/bin/clang++ ]]; then export CXX=$prefix/bin/clang++; else export CXX=$prefix/bin/g++; fi
  export CCACHE_DIR=${CCACHE_DIR:-$tools/ccache}
  export CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime
  export CCACHE_COMPILERCHECK=content
}
