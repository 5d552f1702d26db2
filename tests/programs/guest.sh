# guest.sh FOLDER ADDRESS GATEWAY API_PORT CGROUP COMMAND...: the first process of kubelet_in_guest.py's kernel.
set -eu
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t tmpfs tmpfs /run
mkdir -p /run/lib/modules
ln -s /usr/lib/uml/modules/* /run/lib/modules
modprobe --dirname /run --all overlay bridge veth
cd "$1"

mount /dev/ubda var-lib
# What is written to the machine's own files belongs to root, so a user could not work in a home there.
mkdir -p ../homes var-lib/homes var-lib/work
mount -t overlay -o lowerdir=../homes,upperdir=var-lib/homes,workdir=var-lib/work homes ../homes

ip link set lo up
ip link set vec0 up
ip address add "$2/24" dev vec0
ip route add default via "$3"
socat "tcp-listen:$4,bind=127.0.0.1,fork" "tcp:$3:$4" &

for controller in $(cat /sys/fs/cgroup/cgroup.controllers); do
  echo "+$controller" >/sys/fs/cgroup/cgroup.subtree_control
done
mkdir "/sys/fs/cgroup$5"
shift 5
exec "$@"
