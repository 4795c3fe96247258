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

# install_into VENV GROUP [OPTION...]: puts the project and a dependency group of pyproject.toml into VENV, once.
install_into() {
  local venv=$1 group=$2
  shift 2
  cmp -s pyproject.toml "$venv/installed-$group" && return
  echo "Installing Python packages into $venv" >&2
  .venv/bin/uv pip install -q --python "$venv" -e ".[all]" --group "$group" "$@"
  cp pyproject.toml "$venv/installed-$group"
}

# install_from_npm FOLDER: installs the packages that FOLDER/package.json pins, once.
install_from_npm() {
  cmp -s "$1/package.json" "$1/node_modules/installed" && return
  need npm npm
  echo "Installing JavaScript packages into $1/node_modules" >&2
  # Two releases of React stand side by side, so their peer ranges cannot both be met.
  npm install --prefix "$1" --loglevel=error --no-package-lock --ignore-scripts --no-audit --no-fund --legacy-peer-deps
  cp "$1/package.json" "$1/node_modules/installed"
}

# use_venv GROUP: activates .venv, with the project and a dependency group of pyproject.toml in it.
use_venv() {
  local python=${PYTHON:-python3}
  if [ ! -x .venv/bin/pip ]; then
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' || {
      echo "Python 3.11 or newer is needed. Set PYTHON to one." >&2
      exit 1
    }
    "$python" -m venv .venv || { debian python3-venv && "$python" -m venv .venv; }
  fi
  [ -x .venv/bin/uv ] || .venv/bin/python -m pip install -q uv
  install_into .venv "$1"
  unset PYTHONDONTWRITEBYTECODE  # uv compiles nothing, so a module is compiled when it is first imported
  export PATH="$PWD/.venv/bin:$PATH"
}

# use_floors: after use_venv, activates .venv-floors, where each dependency is the oldest release allowed.
use_floors() {
  local floors=.venv-floors/floors.txt
  if ! cmp -s pyproject.toml .venv-floors/installed-floors; then
    uv venv -q --clear --python .venv/bin/python .venv-floors
    uv pip compile -q pyproject.toml --all-extras --no-deps --resolution lowest-direct >"$floors"
  fi
  install_into .venv-floors floors --constraints "$floors"
  export PATH="$PWD/.venv-floors/bin:$PATH"
}
