# Sourced by the other scripts. The release build that they all share, and the tree made from it.
# shellcheck shell=bash

. "$(dirname "${BASH_SOURCE[0]}")/deps.sh"

# Cargo compiles a crate again for each set of features, so every build here asks for the same set.
# It links no GPU backend into the host.
release=(--manifest-path "$root/Cargo.toml" --locked --release
    --no-default-features --features registry-host/cli)
# The small example turns on the features that dev-dependencies ask for, as the tests' build does.
products=(--lib --bins --example template)

suffix=so
[[ $OSTYPE == darwin* ]] && suffix=dylib

# The oldest glibc that a portable binary runs on.
glibc=2.28

# build_products [CARGO_ARGS...]: builds the host, the C library and the plugins, which it names in $kinds.
build_products() {
    local kind packages=(-p registry-host -p registry-host-c -p registry-template)
    kinds=(cuda wgpu)
    if build_deps; then
        kinds+=(pjrt)
    else
        say "Leaving out the PJRT plugin: its build needs python3 with pip, or LIBCLANG_PATH and PROTOC."
    fi
    for kind in "${kinds[@]}"; do packages+=(-p "registry-plugin-$kind"); done
    cargo build "${release[@]}" "${products[@]}" "${packages[@]}" "$@" >&2
}

# glibc_of FILE: prints the newest version of glibc that the file's symbols ask for.
glibc_of() {
    readelf --wide --version-info "$1" | grep -o 'GLIBC_[0-9A-Z_.]*' | sort -V | tail -n 1 | cut -d_ -f2-
}

# is_portable FILE: whether it needs no library but glibc $glibc.
is_portable() {
    local needed libraries unbound
    needed=$(glibc_of "$1")
    libraries=$(readelf --dynamic "$1" | awk '/NEEDED/ && !/\[(lib(c|m|dl|rt|util|pthread)\.so|ld-linux)/')
    # Every manylinux system has libgcc, and ./portable/cc says why the Python module needs it.
    [[ $1 == *_python.so ]] && libraries=$(grep -v libgcc_s <<<"$libraries" || true)
    # A library links even if it calls what that glibc lacks. Such a symbol has no version.
    unbound=$(readelf --wide --dyn-syms "$1" | awk '$5 == "GLOBAL" && $7 == "UND" && $8 !~ /@|^_?Py/')
    [[ -n $needed && -z $libraries$unbound ]] && printf '%s\n' "$needed" "$glibc" | sort -V -C
}

# portable_build FILE... -- CARGO_ARGS...: runs `cargo build CARGO_ARGS`, and leaves each FILE of
# target/release linked for glibc $glibc.
#
# Another linker or target would make cargo compile everything again. It doesn't watch a wrapper of
# rustc, so only the files that are deleted here go through the one that links with zig.
portable_build() {
    local file files=() stale=()
    while [[ $1 != -- ]]; do files+=("$target/release/$1") && shift; done
    shift
    cargo build "$@" >&2 || return
    for file in "${files[@]}"; do is_portable "$file" || stale+=("$file"); done
    ((${#stale[@]})) || return 0
    portable_deps || return
    say "Linking for glibc $glibc: ${stale[*]##*/}"
    for file in "${stale[@]}"; do find "$target/release/deps" -samefile "$file" -delete; done
    RUSTC_WRAPPER=$root/scripts/portable/rustc PORTABLE_TOOLS=$deps/zig PORTABLE_GLIBC=$glibc \
        cargo build "$@" >&2 || return
    for file in "${stale[@]}"; do
        is_portable "$file" && continue
        say "$file still needs more than glibc $glibc. See: readelf --dynamic --dyn-syms --version-info"
        return 1
    done
}

# writable FOLDER...: makes the folders, and says whether files can be put in them.
writable() {
    local folder
    for folder; do
        (umask 022 && mkdir -p "$folder") 2>/dev/null && [[ -w $folder ]] || return
    done
}

# put FILE FOLDER MODE [NAME]: copies a file if it differs, and never over one that is running.
put() {
    local to=$2/${4:-${1##*/}}
    cmp -s "$1" "$to" && return
    (umask 022 && mkdir -p "$2")
    install -m "$3" "$1" "$to.$$" && mv -f "$to.$$" "$to"
}

# put_programs PREFIX: the command, and the plugins of $kinds.
put_programs() {
    local kind
    put "$target/release/registry-host" "$1/bin" 755
    for kind in "${kinds[@]}"; do
        put "$target/release/libregistry_$kind.$suffix" "$1/lib/registry-host/plugins" 644
    done
}

# put_c_api PREFIX: the C library, its header and its pkg-config file.
put_c_api() {
    put "$target/release/libregistry_host_c.$suffix" "$1/lib" 644 "libregistry_host.$suffix"
    put "$root/host/c/registry_host.h" "$1/include" 644
    put "$root/host/c/registry-host.pc" "$1/lib/pkgconfig" 644
}

# put_manuals PREFIX: man pages, shell completions and the licences.
put_manuals() (
    local host=$target/release/registry-host share=$1/share
    umask 022
    mkdir -p "$share"/{bash-completion/completions,zsh/site-functions,fish/vendor_completions.d}
    "$host" completions bash >"$share/bash-completion/completions/registry-host"
    "$host" completions zsh >"$share/zsh/site-functions/_registry-host"
    "$host" completions fish >"$share/fish/vendor_completions.d/registry-host.fish"
    "$host" man "$share/man/man1" >/dev/null
    put "$root/LICENSE-APACHE" "$share/doc/registry-host" 644
    put "$root/LICENSE-MIT" "$share/doc/registry-host" 644
)
