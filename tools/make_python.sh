#!/usr/bin/env bash
# make_python.sh PLATFORM VERSION, such as `win-64 3.11` or `linux-aarch64 3.14t`.
# Installs conda-forge's Python for a platform into build/platforms/PLATFORM/VERSION/env. Beside it,
# the script `python` runs it on this machine: directly, under QEMU or under Wine.
set -euo pipefail
platform=$1 version=$2
root=$PWD/build/platforms
folder=$root/$platform/$version

packages=("python=$version")
[[ $version == *t ]] && packages=("python-freethreading=${version%t}")
case $platform in
  "$HOST") packages+=(pip) ;;
  linux-*) packages+=(libstdcxx) ;;
  win-64) packages+=(libwinpthread) ;;
esac
micromamba create -q -y -p "$folder/env" --platform "$platform" --no-pyc -c conda-forge "${packages[@]}"

case $platform in
  "$HOST")
    run="exec '$folder/env/bin/python'" ;;
  linux-aarch64)
    # -0 makes this script sys.executable, so that a test can start another Python.
    glibc=$root/$platform/compiler/aarch64-conda-linux-gnu/sysroot
    run="PYTHONHOME='$folder/env' exec qemu-aarch64 -cpu neoverse-n1 -L '$glibc'"
    run+=" -0 '$folder/python' '$folder/env/bin/python'" ;;
  win-64)
    # torch needs Microsoft's own C runtime, and its OpenMP cannot read Wine's list of cores.
    wine="WINEPREFIX='$root/$platform/wine' WINEDEBUG=-all KMP_AFFINITY=disabled WINEDLLOVERRIDES="
    wine+="'mscoree,mshtml=;ucrtbase,concrt140,vcomp140,vcruntime140,vcruntime140_1,msvcp140,"
    wine+="msvcp140_1,msvcp140_2,msvcp140_atomic_wait=n,b'"
    eval "$wine wine winecfg -v win10"
    run="set -o pipefail; $wine wine '$folder/env/python.exe'"
    piped=" 2>&1 | cat" ;;  # Python under Wine cannot write to a file that the shell opened
  *)
    run="echo 'Nothing here runs $platform.' >&2; exit 1;" ;;
esac
printf '#!/bin/bash\n%s "$@"%s\n' "$run" "${piped-}" > "$folder/python"
chmod +x "$folder/python"
