#!/bin/bash
# Runs the demo, a server and the contract suite with the Windows build of Python, under Wine.
#
# Usage, from the repository's root: tests/run_under_wine.sh [PYTEST_ARGUMENT...]
# With arguments, only pytest runs. It requires micromamba, uv, and Debian's wine64 and binutils-mingw-w64-x86-64.
set -euo pipefail

directory=$(realpath -m "${WINE_DIRECTORY:-.wine}")
wine=${WINE:-$(PATH=$PATH:/usr/lib/wine; command -v wine64 || command -v wine)}
version=$(cat .python-version)

export WINEPREFIX=$directory/prefix WINEDEBUG=-all
export NUMBA_CACHE_DIR=Z:$directory/kernels  # Outside the package, which each run installs again.
# NumPy needs Microsoft's C runtime, which conda-forge ships. Python's WMI query aborts Wine 8, so WMI is disabled.
export WINEDLLOVERRIDES='ucrtbase,vcruntime140,vcruntime140_1,msvcp140=n,b;mscoree,mshtml,wbemprox,winedbg.exe='

if [ ! -e "$directory/ready" ]; then
    mkdir -p "$directory"
    micromamba create --yes --quiet --prefix "$directory/python" --platform win-64 --channel conda-forge "python=$version"
    # Rust's standard library imports ProcessPrng, which Wine 8 lacks. RtlGenRandom has the same signature.
    echo 'EXPORTS ProcessPrng = advapi32.SystemFunction036' > "$directory/bcryptprimitives.def"
    x86_64-w64-mingw32-ld --shared --entry 0 -o "$directory/python/bcryptprimitives.dll" "$directory/bcryptprimitives.def"
    # Wine 8 lacks CopyFile2, which shutil uses only if it is defined.
    echo 'import _winapi; del _winapi.CopyFile2' > "$directory/python/Lib/site-packages/sitecustomize.py"
    "$wine" winecfg -v win10
    touch "$directory/ready"
fi
uv pip install --quiet --python-platform x86_64-pc-windows-msvc --python-version "$version" \
    --target "$directory/python/Lib/site-packages" --reinstall-package shapedex \
    '.[pdf,svg]' hypothesis openpyxl pandas polars pytest

# Python under Wine needs pipes for its standard streams.
run_python() { : | "$wine" "$directory/python/python.exe" "$@" 2>&1 | cat; }

if [ $# -eq 0 ]; then
    rm -rf "$directory/demo"
    mkdir "$directory/demo"
    (cd "$directory/demo" && run_python -m shapedex.cli demo)
    set -- tests/runtime/test_platform.py tests/contract
fi
run_python -m pytest -p no:cacheprovider -p support.wine "$@"
