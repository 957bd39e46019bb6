# Shared by scripts/wheel and scripts/try-wheels.

# A "t" marks a Python without the GIL.
supported_pythons=(3.11 3.12 3.13 3.14 3.15 3.14t)

# Usage: require_supported VERSION ...
require_supported() {
    local version
    if [ "$(uname -sm)" != "Linux x86_64" ]; then
        echo "The wheels are built and tried on Linux on x86-64." >&2
        exit 2
    fi
    for version in "$@"; do
        if [[ " ${supported_pythons[*]} " != *" $version "* ]]; then
            echo "The supported Pythons are ${supported_pythons[*]}; got $version." >&2
            exit 2
        fi
    done
}

# Usage: conda_python VERSION
conda_python() {
    case $1 in
    *t) echo "python-freethreading=${1%t}" ;;
    *) echo "python=$1" ;;
    esac
}

# Usage: run_bare ENVIRONMENT COMMAND ...
# Runs far from the clone, with only the environment's own programs on the PATH, and so with no compiler.
run_bare() {
    local environment=$1
    mkdir -p "$environment/home"
    env --ignore-environment --chdir "$environment/home" HOME="$environment/home" PATH="$environment/bin" "${@:2}"
}
