#!/bin/sh
# Install the agents in versions.txt, then test them in a network namespace that has only loopback.
# Usage: run.sh [AGENT...] [-- PYTEST_ARGUMENT...]
set -eu
cd "$(dirname "$0")/../.."
cache=$PWD/.cache/interop
python=$PWD/.venv/bin/python
versions=tests/interop/versions.txt

fail() { echo "interop: $*" >&2; exit 2; }
node_major() { node -p 'parseInt(process.versions.node)' 2>/dev/null || echo 0; }

need_node() {
    [ "$(node_major)" -ge "$1" ] && command -v npm >/dev/null && return
    command -v micromamba >/dev/null ||
        fail "$agent needs Node $1 or later, with npm. Put it on PATH, or install micromamba, and run this again."
    rm -rf "$cache/node"
    micromamba create --quiet --yes --prefix "$cache/node" --channel conda-forge nodejs=22
    hash -r
}

install_npm() {
    npm install --prefix "$1" --ignore-scripts --no-package-lock --no-audit --no-fund --loglevel=error "$2@$3"
    ln -s node_modules/.bin "$1/bin"
    if [ "$agent" = opencode ]; then
        # Its install script, which is not run, would choose the binary.
        ln -sf "../opencode-linux-$(node -p process.arch)/bin/opencode" "$1/bin/opencode"
    fi
}

install_pypi() {
    "$python" -m venv "$1"
    "$1/bin/python" -m pip install --quiet --disable-pip-version-check "$2==$3"
}

agents=
while [ $# -gt 0 ]; do
    word=$1
    shift
    [ "$word" = -- ] && break
    cut -d' ' -f1 $versions | grep -qxF -- "$word" ||
        fail "there is no agent '$word'. Choose from: $(cut -d' ' -f1 $versions | xargs)"
    agents="$agents $word"
done
: "${agents:=$(cut -d' ' -f1 $versions | xargs)}"

[ -x "$python" ] || fail "there is no .venv. Run: make interop"
[ "$(id -u)" = 0 ] && isolate="unshare -n" || isolate="unshare -rn"
$isolate true || fail "'$isolate' does not work here. Real agents call home, so they run only on Linux, in a namespace."

PATH=$cache/node/bin:$PATH
for agent in $agents; do
    pin=$(grep "^$agent " $versions)
    read -r _ registry package version <<END
$pin
END
    case $agent in qwen) need_node 22 ;; hermes) ;; *) need_node 20 ;; esac
    # A virtual environment cannot be moved, so its place is part of what was installed.
    [ "$(cat "$cache/$agent/installed" 2>/dev/null)" = "$pin $cache" ] && continue
    echo "interop: installing $package $version" >&2
    rm -rf "${cache:?}/$agent"
    mkdir -p "$cache/$agent"
    "install_$registry" "$cache/$agent" "$package" "$version"
    echo "$pin $cache" >"$cache/$agent/installed"
done

exec $isolate env -i PATH="$PATH" LANG=C.UTF-8 INTEROP_AGENTS="$agents" "$python" -m pytest tests/interop "$@"
