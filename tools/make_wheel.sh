#!/usr/bin/env bash
# make_wheel.sh PLATFORM VERSION
# Builds a wheel from the sdist in dist/, bundles its libraries, installs it and trains with it.
# This machine's Python of that version drives the build, with the headers of the platform's.
set -euo pipefail
platform=$1 version=$2
root=$PWD/build/platforms
folder=$root/$platform/$version compiler=$root/$platform/compiler work=$root/$platform/$version/work
pip=("$root/$HOST/$version/python" -m pip -q)

ask() { "$folder/python" -c "import sysconfig; print(sysconfig.$1, end='')"; }

case $platform in
  linux-64) target=x86_64-conda-linux-gnu tag=manylinux_2_28_x86_64 ;;
  linux-aarch64) target=aarch64-conda-linux-gnu tag=manylinux_2_28_aarch64 ;;
  win-64) target=x86_64-w64-mingw32 tag=win_amd64 ;;
esac
site=$folder/env/lib/python$version/site-packages flags=-I$folder/env/include/python$version
rm -rf "$work" && mkdir "$work"
printf '[bdist_wheel]\nplat_name = %s\n' "${tag/manylinux_2_28/linux}" > "$work/setup.cfg"
if [[ $platform == win-64 ]]; then
  site=$folder/env/Lib/site-packages flags=-I$folder/env/include
  [[ $version == *t ]] && flags+=" -DPy_GIL_DISABLED=1"
  printf '[build_ext]\nlibraries = python%s\nlibrary_dirs = %s\n' "${version/./}" "$folder/env/libs" \
    >> "$work/setup.cfg"
fi
install=("${pip[@]}" install --no-compile --upgrade --target "$site" --only-binary :all:
  --platform "$tag" --platform "${tag/_2_28/2014}")
"${install[@]}" numpy

CC=$compiler/bin/$target-gcc LDSHARED="$compiler/bin/$target-gcc -shared -s" CFLAGS=-DNDEBUG \
  CPPFLAGS="$flags -I$site/numpy/_core/include" DIST_EXTRA_CONFIG=$work/setup.cfg \
  SETUPTOOLS_EXT_SUFFIX=$(ask "get_config_var('EXT_SUFFIX')") \
  "${pip[@]}" wheel --no-deps --no-cache-dir -w "$work" dist/*.tar.gz

if [[ $platform == win-64 ]]; then
  delvewheel repair --add-path "$compiler/$target/lib:$folder/env/Library/bin" -w "$work/repaired" "$work"/*.whl
else
  libgomp=$(realpath "$("$compiler/bin/$target-gcc" -print-file-name=libgomp.so)")
  AUDITWHEEL_LD_LIBRARY_PATH=$(dirname "$libgomp") auditwheel repair -w "$work/repaired" "$work"/*.whl
fi

rm -rf "$site"/lossext*
"${install[@]}" --no-deps "$work"/repaired/*.whl
"$folder/python" tests/check_installed.py
cp "$work"/repaired/*.whl dist/
