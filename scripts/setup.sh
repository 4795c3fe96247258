# Sourced by examples/run and tests/run, from the project's root.

# need PROGRAM PACKAGE: installs Debian's PACKAGE unless PROGRAM is on the PATH, or says what to install.
need() {
  command -v "$1" >/dev/null || debian "$2" || {
    echo "$1 is missing, and could not be installed. Install it (on Debian: apt-get install $2)." >&2
    exit 1
  }
}

debian() {
  local as_root=()
  [ "$(id -u)" = 0 ] || as_root=(sudo -n)
  command -v apt-get >/dev/null || return 1
  echo "Installing $1" >&2
  [ -n "${apt_updated:-}" ] || "${as_root[@]}" apt-get update -qq || return 1
  apt_updated=1
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$1" >/dev/null
}

# use_venv GROUP: activates .venv, with the project and a dependency group of pyproject.toml in it.
use_venv() {
  local python=${PYTHON:-python3} stamp=".venv/installed-$1"
  if [ ! -x .venv/bin/pip ]; then
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' || {
      echo "Python 3.11 or newer is needed. Set PYTHON to one." >&2
      exit 1
    }
    "$python" -m venv .venv || { debian python3-venv && "$python" -m venv .venv; }
  fi
  if ! cmp -s pyproject.toml "$stamp"; then
    echo "Installing Python packages into .venv" >&2
    .venv/bin/python -m pip install -q 'pip>=25.1'
    .venv/bin/python -m pip install -q -e ".[all]" --group "$1"
    cp pyproject.toml "$stamp"
  fi
  export PATH="$PWD/.venv/bin:$PATH"
}
