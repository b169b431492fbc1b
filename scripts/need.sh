#!/bin/sh
# Install a program that the slow tests need, unless it is on the PATH. Its package has its name.
set -eu
for program in "$@"; do
    PATH="$PATH:/usr/sbin" command -v "$program" >/dev/null && continue
    echo "Installing $program" >&2
    if command -v brew >/dev/null; then
        brew install "$program"
    else
        sudo="$([ "$(id -u)" = 0 ] || echo sudo)"
        $sudo apt-get update -qq
        $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$program"
    fi
done
