# shellcheck shell=bash
# Building for 64-bit ARM on another machine. Source common.sh first.

arm64_dir=${build_dir:?}/arm64
arm64_sysroot=$arm64_dir/sysroot
arm64_packages=$arm64_dir/apt/archives
arm64_libdirs=("$arm64_sysroot"/{usr/lib,lib}/aarch64-linux-gnu{,/openblas-pthread})

# Debian's arm64 libraries, unpacked in a folder. Installed, some would displace their native twins.
fetch_arm64_libraries() {
    local state=$arm64_dir/apt package link target
    local apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64
        -o "APT::Sandbox::User=$(id -un)" -o "Dir::State=$state" -o "Dir::Cache=$state"
        -o "Dir::State::status=$state/status" -o Debug::NoLocking=true)
    mkdir -p "$state/lists/partial" "$state/archives/partial" "$arm64_sysroot"
    touch "$state/status"
    "${apt[@]}" update || true
    "${apt[@]}" install --download-only --no-install-recommends libc6-dev "${libraries[@]:?}"
    for package in "$arm64_packages"/*.deb; do
        dpkg-deb --extract "$package" "$arm64_sysroot"
    done
    find "$arm64_sysroot" -type l -lname '/*' -printf '%p\0%l\0' |
        while IFS= read -rd '' link && IFS= read -rd '' target; do
            ln -sfn "$arm64_sysroot$target" "$link"
        done
}

# build_for_arm64 FOLDER TARGET [CMAKE_FLAG...]: its tests then run under qemu, as a Cortex-A53.
build_for_arm64() {
    install_packages "${build_tools[@]:?}" gcc-aarch64-linux-gnu libc6-dev-arm64-cross
    fetch_arm64_libraries
    local path
    path=$(IFS=: && echo "${arm64_libdirs[*]}")
    PKG_CONFIG_SYSROOT_DIR=$arm64_sysroot PKG_CONFIG_PATH='' \
        PKG_CONFIG_LIBDIR=${arm64_libdirs[0]}/pkgconfig:${arm64_libdirs[1]}/pkgconfig \
        build "$@" -DCMAKE_SYSROOT="$arm64_sysroot" \
        -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
        -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc -DCMAKE_FIND_ROOT_PATH_MODE_LIBRARY=ONLY \
        -DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY -DCMAKE_FIND_ROOT_PATH_MODE_PACKAGE=ONLY \
        -DCMAKE_FIND_ROOT_PATH_MODE_PROGRAM=NEVER \
        -DCMAKE_EXE_LINKER_FLAGS="-Wl,-rpath-link,$path" \
        -DCMAKE_CROSSCOMPILING_EMULATOR="qemu-aarch64;-cpu;cortex-a53;-L;$arm64_sysroot;-E;LD_LIBRARY_PATH=$path"
}
