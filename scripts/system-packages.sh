#!/usr/bin/env bash
# Installs the system packages that are missing for a purpose: build (the default), test, fuzz, bench, node.
set -euo pipefail

apt=() dnf=()
need() { apt+=("$1") dnf+=("$2"); }
compiles() { printf '%b\nint main(void){return 0;}\n' "$1" | "${3:-cc}" -x c ${2:-} - -o /dev/null 2>/dev/null; }

case "${1:-build}" in
build)
  compiles '' || need build-essential gcc
  compiles '#include <zlib.h>' || need zlib1g-dev zlib-devel
  compiles '#define _GNU_SOURCE\n#include <liburing.h>' || need liburing-dev liburing-devel
  compiles '#include <isa-l/igzip_lib.h>' || need libisal-dev isa-l-devel
  compiles '#include <stdio.h>\n#include <jpeglib.h>' || need libjpeg-dev libjpeg-turbo-devel
  compiles '' -fsanitize=address,undefined || need gcc "libasan libubsan libtsan"
  python=${PYTHON:-python3}
  "$python" -c 'import ensurepip' 2>/dev/null || need python3-venv python3
  "$python" -c 'import os, sysconfig; os.stat(sysconfig.get_path("include") + "/Python.h")' 2>/dev/null ||
    need python3-dev python3-devel
  ;;
test) command -v bsdtar >/dev/null || need libarchive-tools bsdtar ;;
fuzz) compiles '' -fsanitize=fuzzer-no-link,address clang || need "clang libclang-rt-dev" "clang compiler-rt" ;;
node) command -v node >/dev/null && command -v npm >/dev/null || need "nodejs npm" "nodejs npm" ;;
bench) command -v fio >/dev/null || need fio fio ;;
esac
[ ${#apt[@]} -gt 0 ] || exit 0

as_root=()
[ "$(id -u)" = 0 ] || as_root=(sudo)
if [ "$(id -u)" != 0 ] && ! command -v sudo >/dev/null; then
  :
elif command -v apt-get >/dev/null; then
  echo "Installing with apt: ${apt[*]}"
  "${as_root[@]}" apt-get update -qq
  exec "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq ${apt[*]}
elif command -v dnf >/dev/null; then
  echo "Installing with dnf: ${dnf[*]}"
  exec "${as_root[@]}" dnf install -y ${dnf[*]}
fi
echo "Please install these packages (by their Debian names), and run this again: ${apt[*]}" >&2
exit 1
