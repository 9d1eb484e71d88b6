# shellcheck shell=bash disable=SC2154 # setup.sh comes first, and sets root
# What an installed ggml holds, and building against it. Each function takes its prefix.

oldest_ggml=0.12

# at_least OLDEST VERSION
at_least() { [[ $(printf '%s\n' "$1" "$2" | sort -t . -k 1,1n -k 2,2n | sed -n 1p) == "$1" ]]; }

ggml_library() {
  local file
  for file in "$1"/{lib,lib64,lib/*}/libggml.{so,dylib}; do
    if [[ -e $file ]]; then echo "$file" && return; fi
  done
  false
}

# ggml_setting PREFIX NAME prints a variable of its CMake package.
ggml_setting() {
  local library
  library=$(ggml_library "$1") || return 0
  cat "${library%/*}"/cmake/ggml/ggml*.cmake 2>/dev/null | sed -n "s/^set($2 \"\\(.*\\)\").*/\\1/p" || true
}

has_ggml() { [[ -e $1/include/ggml.h ]] && at_least "$oldest_ggml" "$(ggml_setting "$1" PACKAGE_VERSION)"; }

has_ggml_with_cuda() {
  local folder
  has_ggml "$1" || return
  for folder in "$(dirname "$(ggml_library "$1")")" "$(ggml_setting "$1" GGML_BACKEND_DIR)" "$1"/{bin,libexec}; do
    if [[ -e $folder/libggml-cuda.so ]]; then return; fi
  done
  false
}

# Two lines that change when ggml does: one to show, and a checksum, since one version spans many commits.
describe_ggml() {
  if [[ -z $1 ]]; then echo "no ggml" && return; fi
  echo "ggml $(ggml_setting "$1" PACKAGE_VERSION) ($(readlink -f "$(ggml_library "$1")"))"
  cat "$1"/include/ggml*.h | cksum
}

# build_with_ggml PREFIX TARGET [CMAKE_OPTION...] builds the release preset. PREFIX is what setup-ggml printed;
# if that is nothing, the last build's stays for as long as it is there.
# Files' times cannot show an upgrade, as a package's files are as old as the package.
build_with_ggml() {
  local prefix=${1#none} folder=$root/build/release configured now before
  forget_moved_build release
  configured=$(sed -n 's/^QUOLL_GGML:PATH=//p' "$folder/CMakeCache.txt" 2>/dev/null || true)
  if [[ -z $1 && -n $configured ]] && has_ggml "$configured"; then prefix=$configured; fi
  now=$(describe_ggml "$prefix")
  before=$(cat "$folder/built-with-ggml" 2>/dev/null || true)
  shift
  if [[ $prefix != "$configured" || $now != "$before" ]]; then
    [[ -z $before ]] || say "Quoll was built with $(head -n 1 <<<"$before"). Rebuilding it with $(head -n 1 <<<"$now")."
    rm -rf "$folder/src/backend/ggml" "$folder/built-with-ggml"
    set -- "$@" "-DQUOLL_GGML=$prefix"
  fi
  build release "$@"
  echo "$now" >"$folder/built-with-ggml"
}
