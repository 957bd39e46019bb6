# Shared by scripts/sanitize and scripts/fuzz.

# The active environment, or else .venv, lends its packages. Nothing sanitized is installed into it.
if [ -z "${VIRTUAL_ENV:-}" ]; then scripts/setup test; fi
export PATH="${VIRTUAL_ENV:-$PWD/.venv}/bin:$PATH"

packages_of() { "$1" -c 'import sysconfig; print(sysconfig.get_path("platlib"))'; }

# Usage: build_sanitized FOLDER SANITIZERS COMPILER
# Sets $python to an interpreter whose Headrace, also in child processes, is a copy of the tree with that core.
build_sanitized() {
    local folder=$PWD/$1
    mkdir -p "$folder"
    echo "Building the core with -fsanitize=$2 in $1." >&2
    if ! {
        cmake -S . -B "$folder/core" -G Ninja -DCMAKE_BUILD_TYPE=RelWithDebInfo -DCMAKE_CXX_FLAGS_RELWITHDEBINFO=-O1 \
            -DCMAKE_CXX_COMPILER="$3" -DHEADRACE_SANITIZE="$2" -DPython_EXECUTABLE="$(command -v python)" \
            -Dnanobind_DIR="$(python -m nanobind --cmake_dir)" &&
            cmake --build "$folder/core" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-2}"
    } >"$folder/build.log" 2>&1; then
        cat "$folder/build.log" >&2
        exit 1
    fi
    python=$folder/venv/bin/python
    [ -x "$python" ] || python -m venv --without-pip "$folder/venv"
    packages=$(packages_of "$python")
    packages_of python >"$packages/lent.pth"
    rm -rf "$packages/headrace"
    cp -R src/headrace "$packages"
    core=$packages/headrace/$(basename "$folder"/core/_native*.so)
    cp "$folder"/core/_native*.so "$core"
}

# Usage: require_caught FAULT REPORT
require_caught() {
    local output
    if output=$(sanitized -c "import ctypes; ctypes.CDLL('$core').planted_$1(8)" 2>&1) || [[ $output != *"$2"* ]]; then
        printf '%s\nThe planted %s was not caught, so the sanitizer is not live.\n' "$output" "$1" >&2
        exit 1
    fi
    echo "Caught the planted $1: $2." >&2
}
