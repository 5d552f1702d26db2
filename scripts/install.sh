# Sourced by the other scripts. Installs what is missing on Debian or Ubuntu.
# System packages come from apt. Everything else goes into .venv in this checkout.

repo=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=$repo/.venv
# The distribution's own is built with optimisations that one from pyenv, for example, lacks.
python=python3
[ ! -e /etc/debian_version ] || python=/usr/bin/python3
missing=()

fail() {
  echo "$1" >&2
  exit 1
}

has() {
  PATH=$PATH:/usr/sbin:/sbin command -v "$1" >/dev/null
}

# Says what is about to be installed, and on a terminal waits for a yes.
announce() {
  echo "Installing $1"
  if [ -t 0 ]; then
    read -r -p "Go on? [Y/n] " answer
    case ${answer,,} in "" | y | yes) ;; *) fail "Stopped before installing that." ;; esac
  fi
}

# Sets $as_root to the words that run a command as root.
find_root() {
  as_root=(env)
  [ "$(id -u)" = 0 ] && return
  has sudo || fail "This needs root, and sudo is not installed. Run it as root."
  as_root=(sudo env "PATH=$PATH:/usr/sbin:/sbin" "CI=${CI:-}" PYTHONDONTWRITEBYTECODE=1)
}

# As root, in namespaces of its own: it can reach nothing but itself, its mounts go with it, and it shares no CDI spec.
in_own_network() {
  "${as_root[@]}" unshare --net --mount sh -c \
    'ip link set lo up && mkdir -p /run/cdi && mount -t tmpfs cdi /run/cdi && exec "$@"' - "$@"
}

# need COMMAND PACKAGE...: the packages to install if the command is not there.
need() {
  has "$1" || missing+=("${@:2}")
}

need_for_demo() {
  need podman podman
  need runc runc
  need catatonit catatonit
  need slirp4netns slirp4netns
  need iptables iptables
  need newuidmap uidmap
  has podman || missing+=(netavark aardvark-dns)
  need cc gcc
  [ -e /usr/include/stdio.h ] || missing+=(libc6-dev)
  need npm nodejs npm
  need git git
  need rsync rsync
  [ -e /etc/ssl/certs/ca-certificates.crt ] || missing+=(ca-certificates)
  [ -x "$venv/bin/python" ] || "$python" -c 'import ensurepip' 2>/dev/null || missing+=(python3 python3-venv)
}

need_for_kubernetes() {
  need ip iproute2
  need containerd containerd
  [ "$(uname -m)" != x86_64 ] || need linux.uml user-mode-linux
  need qemu-system-x86_64 qemu-system-x86
  need mmdebstrap mmdebstrap
  [ -e /usr/share/keyrings/debian-archive-keyring.gpg ] || missing+=(debian-archive-keyring)
  need modprobe kmod
  need mkfs.ext4 e2fsprogs
  [ -e /usr/lib/cni/bridge ] || missing+=(containernetworking-plugins)
}

# conda_into FOLDER WHY REQUIREMENT...
conda_into() {
  [ -e "$venv/$1" ] && return
  announce "into $venv with micromamba: $2"
  micromamba create --quiet --yes --prefix "$venv/$1" --channel conda-forge "${@:3}" >/dev/null
}

install_kubernetes() {
  conda_into kubernetes "Kubernetes 1.34, etcd and Prometheus" kubernetes-{server,node,client}=1.34 etcd prometheus
}

update_apt() {
  [ "${apt_is_current:-}" ] || "${as_root[@]}" apt-get update -qq
  apt_is_current=yes
}

install_system_packages() {
  [ ${#missing[@]} = 0 ] && return
  has apt-get || fail "Please install these with your system's package manager: ${missing[*]}"
  announce "with apt: ${missing[*]}"
  update_apt
  "${as_root[@]}" DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq -y --no-install-recommends "${missing[@]}" >/dev/null
  missing=()
}

make_venv() {
  [ -x "$venv/bin/pip" ] || "$python" -m venv "$venv"
}

# install_python_packages NAME [EXTRAS]: runs again whenever the package's definition or its C changes.
install_python_packages() {
  local stamp=$venv/installed-$1 wanted
  wanted=$(cat "$repo/setup.cfg" "$repo/pyproject.toml" "$repo"/labpod_spawner/guard/library/{*.[ch],*/*.c} | sha256sum)
  [ "$(cat "$stamp" 2>/dev/null)" = "$wanted" ] && return
  announce "into $venv with pip: labpod-spawner${2:-} and what it depends on"
  make_venv
  "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile --editable "$repo${2:-}"
  # Unlike pip, this uses every core, and skips what is never imported. Some packages keep examples of bad syntax.
  local unused='/(tests?|testing/_internal|sympy|mpmath|networkx|mypyc?|_inductor|_dynamo)/|_test\.py'
  "$venv/bin/python" -m compileall -qq -j0 -x "$unused" "$venv"/lib/python* >/dev/null 2>&1 || true
  echo "$wanted" >"$stamp"
}

install_proxy() {
  [ -x "$venv/bin/configurable-http-proxy" ] && return
  local major=5
  [ "$(node -p 'parseInt(process.versions.node)')" -ge 20 ] || major=4
  announce "into $venv with npm: configurable-http-proxy $major"
  npm install --silent --global --prefix "$venv" "configurable-http-proxy@$major"
}

# unpack_into FOLDER WHY PACKAGE...: installs only the libraries that the first package needs.
unpack_into() {
  [ -e "$venv/$1" ] || ! has apt-get && return
  announce "into $venv with apt: $2"
  local scratch package
  scratch=$(mktemp -d)
  update_apt
  for package in $(apt-cache depends "$3" | awk '$1 == "Depends:" && $2 ~ /^lib/ {print $2}'); do
    dpkg-query --show --showformat '${Status}\n' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
  done
  install_system_packages
  (cd "$scratch" && apt-get download -qq -o APT::Sandbox::User="$(id -un)" "${@:3}")
  for package in "$scratch"/*.deb; do dpkg-deb --extract "$package" "$scratch/$1"; done
  mv "$scratch/$1" "$venv"
  rm -r "$scratch"
}

# To install it would open port 22 on this machine.
unpack_openssh() {
  unpack_into openssh "OpenSSH's server, to copy into the demo's image" openssh-server openssh-sftp-server
}

# To install it would change the runtime of this machine's own Podman. conda-forge's has no device rules on cgroup v2.
unpack_crun() {
  unpack_into node-runtime "crun, for the cluster's node" crun
}

check_podman_version() {
  local version
  version=$(podman --version | grep -oE '[0-9]+\.[0-9]+' | head -n 1)
  printf '4.3\n%s\n' "$version" | sort --version-sort --check=quiet ||
    fail "This is Podman $version, and 4.3 or newer is needed. Debian 12 and Ubuntu 24.04 have it."
}
