#!/usr/bin/env bash
# Installs the programs that the tests drive, where they are missing. Tests that need a missing one skip, except in CI.
set -euo pipefail
tools=$1

missing=()
for program in g++:g++ clang-22:clang-22 ld.lld-22:lld-22 chromium:chromium redis-server:redis-server; do
    command -v "${program%:*}" > /dev/null || missing+=("${program#*:}")
done
compgen -G '/usr/lib/postgresql/*/bin/postgres' > /dev/null || missing+=(postgresql)
if ((${#missing[@]})); then
    if ((EUID == 0)) && command -v apt-get > /dev/null; then
        apt-get update -qq
        DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}" fonts-dejavu-core > /dev/null
    else
        echo "Some tests will skip. To run them: sudo apt-get install ${missing[*]}"
    fi
fi

# Debian 12's Mesa and shaderc lack cooperative matrices.
packages=(mesa-lavapipe libvulkan-loader shaderc spirv-tools vulkan-validation-layers docker-compose cuda-nvdisasm=12)
if [[ $(cat "$tools/packages" 2> /dev/null) != "${packages[*]}" ]]; then
    if command -v micromamba > /dev/null; then
        rm -rf "$tools"
        micromamba create --quiet --yes --prefix "$tools" --channel conda-forge "${packages[@]}"
        echo "${packages[*]}" > "$tools/packages"
    else
        echo "Some tests will skip. To run them, install micromamba, which fetches: ${packages[*]}"
    fi
fi
