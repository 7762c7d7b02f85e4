# shellcheck shell=bash
# Installs missing programs. The scripts source this file; it also moves to the repository's root.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit

# have COMMAND[|COMMAND...]: whether any of the commands exists.
have() {
    local name names
    IFS='|' read -ra names <<<"$1"
    for name in "${names[@]}"; do
        command -v "$name" >/dev/null && return
    done
    return 1
}

# need COMMAND[|COMMAND...] DEBIAN_PACKAGE [...]: installs the package of each missing command.
need() {
    local commands=() packages=() name
    while (($#)); do
        have "$1" || { commands+=("$1") && packages+=("$2"); }
        shift 2
    done
    ((${#packages[@]})) || return 0
    if ! install_packages "${packages[@]}"; then
        echo "error: could not install ${commands[*]}. Put that on PATH and run this again." >&2
        return 1
    fi
    for name in "${commands[@]}"; do
        have "$name" || { echo "error: $name is still not on PATH." >&2 && return 1; }
    done
}

# toolchains COMMAND...: fails if one is missing. Distributions' packages of these are too old.
toolchains() {
    local name wanted
    for name; do
        have "$name" && continue
        case $name in
        cargo) wanted='Rust 1.100 from https://rustup.rs' ;;
        javac) wanted='Java 25' ;;
        mvn) wanted='Maven 3.10' ;;
        go) wanted='Go 1.27' ;;
        node | npm) wanted='Node.js 26' ;;
        python3) wanted='Python 3.15' ;;
        esac
        echo "error: $name is not on PATH. Install $wanted first." >&2
        return 1
    done
}

# need_server: a C compiler for the build, and a server unless LOCKDOG_TEST_SERVER names one.
need_server() {
    toolchains cargo || return
    if [[ -z ${LOCKDOG_TEST_SERVER:-} ]]; then
        need cc gcc 'redis-server|valkey-server' redis-server
    elif have "$LOCKDOG_TEST_SERVER"; then
        need cc gcc
    else
        echo "error: LOCKDOG_TEST_SERVER is $LOCKDOG_TEST_SERVER, which is not a program." >&2
        return 1
    fi
}

install_packages() {
    local manager package packages=() root=()
    for manager in apt-get dnf pacman apk brew ''; do
        have "$manager" && break
    done
    if [[ -z $manager ]]; then
        echo "error: found none of apt-get, dnf, pacman, apk and brew." >&2
        return 1
    fi
    for package; do
        read -ra package <<<"$(package_name "$manager" "$package")"
        packages+=("${package[@]}")
    done
    [[ $manager == brew || $EUID == 0 ]] || root=(sudo)
    echo "Installing ${packages[*]} with ${root[*]:+sudo }$manager." >&2
    case $manager in
    apt-get)
        local apt=(${root[@]+"${root[@]}"} env DEBIAN_FRONTEND=noninteractive
            apt-get -qq -o DPkg::Lock::Timeout=600)
        # One unreachable repository fails the update, yet the install may not need it.
        "${apt[@]}" update || true
        "${apt[@]}" install -y --no-install-recommends "${packages[@]}" >/dev/null
        ;;
    dnf) ${root[@]+"${root[@]}"} dnf install -y "${packages[@]}" ;;
    pacman) ${root[@]+"${root[@]}"} pacman -S --needed --noconfirm "${packages[@]}" ;;
    apk) ${root[@]+"${root[@]}"} apk add "${packages[@]}" ;;
    brew) brew install "${packages[@]}" ;;
    esac
}

# package_name MANAGER DEBIAN_PACKAGE: what that manager calls the package.
package_name() {
    case $1:$2 in
    apt-get:gcc) echo gcc libc6-dev ;;
    apt-get:*) echo "$2" ;;
    apk:gcc) echo build-base ;;
    brew:redis-server | apk:redis-server) echo redis ;;
    *:redis-server) echo valkey ;;
    *) echo "$2" ;;
    esac
}
