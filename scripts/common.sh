# shellcheck shell=bash
# Shared by the scripts, which then run at the top of the checkout.
set -euo pipefail
[[ -z ${BLOOMGATE:-} ]] || BLOOMGATE=$(realpath "$BLOOMGATE")
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# Debian's own, which sees Debian's Python packages.
python() {
  /usr/bin/python3 "$@"
}

# configure FOLDER [CMAKE_OPTION...]
configure() {
  CMAKE_GENERATOR=Ninja cmake -S . --log-level=WARNING -B "$@"
}

# build FOLDER [CMAKE_OPTION...]
build() {
  configure "$@"
  cmake --build "$1" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}"
}

# Builds build/bloomgate and no tests, unless $BLOOMGATE names a program.
build_program() {
  [[ -z ${BLOOMGATE:-} ]] || return 0
  scripts/install-packages build
  build build -DBLOOMGATE_TESTS=OFF
}

# Becomes a Python module's program, so that signals reach it.
exec_module() {
  exec /usr/bin/python3 -m "$@"
}
