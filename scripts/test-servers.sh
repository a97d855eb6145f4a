#!/usr/bin/env bash
# Puts the servers that the tests of remote storage start into .venv/servers. Nothing is installed
# as a service. nginx and Azurite are needed.
# Without SeaweedFS the tests of S3 skip, or in CI on x86-64 fail.
set -euo pipefail
folder=$(cd "$(dirname "$0")/.." && pwd)/.venv/servers
mkdir -p "$folder"

if [ ! -x "$folder/usr/sbin/nginx" ] && ! PATH=$PATH:/usr/sbin command -v nginx >/dev/null; then
  if ! command -v apt-get >/dev/null; then
    echo "Please install nginx, and run this again." >&2
    exit 1
  fi
  # Installing the package would start nginx on port 80, so it is only unpacked. Package lists of
  # its own mean that this needs no root.
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  mkdir -p "$scratch/lists/partial"
  apt=(apt-get -qq -o "Dir::State::Lists=$scratch/lists" -o "Dir::Cache=$scratch"
    -o "APT::Sandbox::User=$(id -un)")
  "${apt[@]}" update
  (cd "$scratch" && "${apt[@]}" download nginx && dpkg-deb --extract nginx_*.deb "$folder")
  "$folder/usr/sbin/nginx" -v
fi

if [ ! -x "$folder/seaweedfs/bin/weed" ] && ! command -v weed >/dev/null; then
  if ! command -v micromamba >/dev/null; then
    echo "There is no micromamba to install SeaweedFS with, so the tests of S3 can't run."
  elif ! micromamba create --quiet --yes --prefix "$folder/seaweedfs" \
    --override-channels --channel conda-forge seaweedfs; then
    rm -rf "$folder/seaweedfs"
    echo "conda-forge gave no SeaweedFS for this machine, so the tests of S3 can't run."
  fi
fi

# Azurite is Microsoft's stand-in for Azure's storage. Later releases need a Node.js newer than
# Debian's. The tests start it with its telemetry off.
if [ ! -x "$folder/azurite/node_modules/.bin/azurite-blob" ]; then
  PATH=$folder/node/bin:$PATH
  if ! command -v node >/dev/null || ! command -v npm >/dev/null; then
    if ! command -v micromamba >/dev/null || ! micromamba create --quiet --yes \
      --prefix "$folder/node" --override-channels --channel conda-forge nodejs; then
      rm -rf "$folder/node"
      "$(dirname "$0")/system-packages.sh" node
    fi
  fi
  npm install --prefix "$folder/azurite" --loglevel=error --ignore-scripts --no-audit --no-fund \
    --no-update-notifier azurite@3.35.0
fi
