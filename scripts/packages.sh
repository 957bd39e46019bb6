# Shared by the scripts beside this file.

has() { command -v "$1" >/dev/null; }

as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }

apt_install() {
    as_root apt-get update -qq &&
        as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y "$@" >/dev/null
}

# Usage: conda_environment FOLDER PACKAGE_OR_OPTION ...
# Installs packages of conda-forge into FOLDER, unless an earlier run installed the same ones there.
conda_environment() {
    local folder=$1 asked=${*:2} log
    if [ -f "$folder/asked.txt" ] && [ "$(cat "$folder/asked.txt")" = "$asked" ]; then return; fi
    if ! has micromamba; then
        echo "This needs micromamba on the PATH, to install packages of conda-forge." >&2
        exit 1
    fi
    rm -rf "$folder"
    # With --quiet, micromamba would not even say why it failed.
    if ! log=$(micromamba create --yes --prefix "$folder" --override-channels --channel conda-forge "${@:2}" 2>&1); then
        echo "$log" >&2
        exit 1
    fi
    echo "$asked" >"$folder/asked.txt"
}
