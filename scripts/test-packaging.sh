#!/usr/bin/env bash
# Installs the package in a clean environment outside the checkout, in each of the ways given
# (wheel, bare, sdist, git), and runs the probe and a pipe. With the wheel and its extras it
# then runs the README's example, a TFDS folder and a URL. `make wheel` comes first.
set -euo pipefail

checkout=$PWD
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
python -m venv env
pip=(env/bin/python -m pip --quiet)

for way in ${@:-wheel bare}; do
  case $way in
  wheel) source=("$checkout"/dist/*-abi3-manylinux*.whl) ;;
  sdist) source=("$checkout"/dist/*.tar.gz) ;;
  git) source=("git+file://$checkout") ;;
  # No header is found, as on a machine that has only a compiler and zlib.
  bare) source=("$checkout"/dist/*.tar.gz --config-settings=cmake.define.{LIBURING,ISAL,LIBJPEG}_INCLUDE=OFF) ;;
  *) echo "unknown way: $way" >&2 && exit 2 ;;
  esac
  "${pip[@]}" install --constraint "$checkout/constraints.txt" "${source[@]}"
  URINGPIPE_CACHE=cache env/bin/python -I "$checkout/tests/installed.py" "$way"
  "${pip[@]}" uninstall --yes uringpipe
done

# Last, as the checks above need the extras to be absent.
if [[ " ${*:-wheel} " == *" wheel "* ]]; then
  wheel=("$checkout"/dist/*-abi3-manylinux*.whl)
  "${pip[@]}" install --constraint "$checkout/constraints.txt" "${wheel[0]}[vision,remote]" aiohttp
  URINGPIPE_CACHE=cache env/bin/python -I "$checkout/tests/installed_with_extras.py"
fi
