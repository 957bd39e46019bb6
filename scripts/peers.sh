# Installs the loaders that the benchmarks race against. Shared by scripts/compare and scripts/benchmarks.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
peers=$root/build/peers
source "$root/scripts/packages.sh"
export PIP_DISABLE_PIP_VERSION_CHECK=1

site_packages() { "$1/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))'; }

# Usage: install_peer PACKAGE [ARGUMENTS OF PIP]
# A race goes on without a peer that cannot be installed, and may quote the cause from its log.
install_peer() {
    local log=$peers/$1.log
    if "$peers/bin/pip" install --quiet "$@" >"$log" 2>&1; then rm "$log"; else cat "$log" >&2; fi
}

set_up_photo_peers() {
    local package
    local needed='import importlib.util as u, sys; sys.exit(not all(map(u.find_spec, sys.argv[1:])))'
    "$root/.venv/bin/python" -c "$needed" headrace tensorflow torchvision cv2 matplotlib 2>/dev/null ||
        "$root/scripts/setup" test

    if has apt-get; then
        # The small workloads' data, what SPDL decodes with, and what FFCV is built with.
        for package in dataset-fashion-mnist ffmpeg libopencv-dev libturbojpeg0-dev pkg-config; do
            dpkg -s "$package" >/dev/null 2>&1 ||
                apt_install --no-install-recommends "$package" || echo "Going on without $package." >&2
        done
    fi

    # It sees the packages of .venv, which saves a second torch, and what the peers install changes nothing there.
    [ -x "$peers/bin/pip" ] || "$root/.venv/bin/python" -m venv "$peers"
    echo "import site; site.addsitedir(r'''$(site_packages "$root/.venv")''')" >"$(site_packages "$peers")/main.pth"

    echo "Installing the peers into build/peers. The first time takes a few minutes." >&2
    for package in nvidia-dali-cuda120 spdl grain ffcv; do
        install_peer "$package"
    done
}

set_up_other_peers() {
    install_peer torchcodec
    install_peer litdata
    install_peer deeplake
    # It pins an old NumPy, which it does not need, so its other requirements are named here.
    install_peer mosaicml-streaming --no-deps zstd python-snappy cramjam Brotli catalogue

    # Deep Lake 3 has the name of Deep Lake 4, and does need NumPy 1.
    local old_deep_lake=$root/build/deeplake3
    [ -x "$old_deep_lake/bin/pip" ] || "$root/.venv/bin/python" -m venv "$old_deep_lake"
    if "$old_deep_lake/bin/pip" install --quiet 'deeplake<4' 'numpy<2' opencv-python-headless; then
        export DEEPLAKE3_PYTHON=$old_deep_lake/bin/python
    fi
}
