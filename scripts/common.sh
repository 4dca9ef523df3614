# shellcheck shell=bash
# What scripts/, bench/ and .ci/run share: the packages, the build, and PyTorch.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build_dir=${EBB_BUILD_DIR:-$root/build}

# Debian 12 and 13 and Ubuntu 22.04 have them all.
build_tools=(gcc libc6-dev make cmake pkg-config)
libraries=(libopenblas-dev liburing-dev libnuma-dev libjansson-dev libxxhash-dev zlib1g-dev
    libzip-dev libnanopb-dev libcunit1-dev libsystemd-dev libpcre2-dev libutf8proc-dev libcsv-dev
    libcurl4-openssl-dev libssl-dev libjpeg-dev libpng-dev libwebp-dev libexpat1-dev libyaml-dev)
test_packages=(libonnx-testdata libz3-dev libopenmpi-dev openmpi-bin python3-numpy)

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# install_packages NAME...: installs those that are missing, and never removes any.
install_packages() {
    if ! command -v dpkg-query >/dev/null; then
        echo "This system has no apt. It needs its own packages for: $*" >&2
        return
    fi
    local package native missing=()
    native=$(dpkg --print-architecture)
    for package; do
        # Without an architecture, a name also matches the packages of foreign ones.
        dpkg-query -W -f '${db:Status-Status} ${Package}:${Architecture}\n' "$package" 2>/dev/null |
            grep -xE "installed $package(:$native|:all)?" >/dev/null || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    echo "Installing ${missing[*]}" >&2
    # One unreachable source fails the update, and may have nothing that is needed here.
    as_root apt-get update -qq || true
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq -o Dpkg::Use-Pty=0 --no-install-recommends --no-remove "${missing[@]}" >&2
}

# debian_suite 12|13: that release's name in the archive.
debian_suite() {
    case $1 in
    12) echo bookworm ;;
    13) echo trixie ;;
    *) echo "The releases of Debian are 12 and 13, not $1." >&2 && return 2 ;;
    esac
}

# make_debian SUITE FOLDER [MMDEBSTRAP_FLAG...]: a new root filesystem. DEBIAN_MIRROR names another mirror.
make_debian() {
    install_packages mmdebstrap debian-archive-keyring
    echo "Making a Debian $1 in $2" >&2
    as_root rm -rf --one-file-system "$2"
    as_root mmdebstrap --quiet --mode=root --format=directory --dpkgopt=force-unsafe-io "${@:3}" "$1" "$2" \
        "${DEBIAN_MIRROR:-http://deb.debian.org/debian}"
}

# build FOLDER 'TARGET...' [CMAKE_FLAG...]
build() {
    local folder=$1 targets
    read -ra targets <<<"$2"
    shift 2
    echo "Building in $folder" >&2
    cmake -S "$root" -B "$folder" -DCMAKE_RULE_MESSAGES=OFF -DCMAKE_TARGET_MESSAGES=OFF "$@" >/dev/null
    cmake --build "$folder" --target "${targets[@]}" --parallel "$(nproc)" >&2
}

# build_command [PACKAGE...]: makes $build_dir/ebbtrain, and installs these packages too.
build_command() {
    install_packages "${build_tools[@]}" "${libraries[@]}" "$@"
    build "$build_dir" ebbtrain_command
}

# run_tests FOLDER [CTEST_FLAG...]: ends with the checks that were skipped, which ctest would hide.
run_tests() {
    (cd "$1" && ctest --output-on-failure --no-tests=error --parallel "$(nproc)" "${@:2}") || return
    { grep -ao 'skipped ([^)]*)' "$1/Testing/Temporary/LastTest.log" || true; } | sort | uniq -c
}

# build_and_test FOLDER [CMAKE_FLAG...]
build_and_test() {
    install_packages "${build_tools[@]}" "${libraries[@]}" "${test_packages[@]}"
    build "$1" all "${@:2}"
    run_tests "$1"
}

# find_pytorch FOLDER 'PACKAGE...': sets $python to $EBB_PYTHON, or else to the Python of a conda-forge
# environment in that folder, which has PyTorch and these packages.
find_pytorch() {
    local environment=$1 packages
    python=${EBB_PYTHON:-$environment/bin/python}
    read -ra packages <<<"$2"
    if [[ -z ${EBB_PYTHON:-} && ! -x $python ]]; then
        if ! command -v micromamba >/dev/null; then
            echo "Install micromamba, or set EBB_PYTHON to a Python with ${packages[*]}." >&2
            exit 2
        fi
        micromamba create --yes --quiet --prefix "$environment" --override-channels \
            --channel conda-forge pytorch-cpu "${packages[@]}" >&2
    fi
}

# exec_benchmark SCRIPT 'PACKAGE...' [ARGUMENT...]: runs bench/SCRIPT with PyTorch and these packages.
exec_benchmark() {
    local script=$1
    find_pytorch "$build_dir/bench/environment-${1%.py}" "$2"
    shift 2
    # These make OpenBLAS use other kernels than those that it picks for this CPU.
    unset OPENBLAS_CORETYPE OPENBLAS_L2_SIZE
    exec "$python" "$root/bench/$script" --command "$build_dir/ebbtrain" "$@"
}
