# node.sh FOLDER: containerd and the kubelet, in mount and pid namespaces of their own. Every pod ends with it.
set -eu
cd "$1"
mount -t tmpfs tmpfs /run
mount --bind var-lib /var/lib
mount --bind var-log /var/log
# The kubelet sets these for the whole machine. Here it finds files that already say what it wants.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  file=/run/$(basename "${setting%=*}")
  echo "${setting#*=}" >"$file"
  mount --bind "$file" "/proc/sys/${setting%=*}"
done
mount --make-rshared /

containerd --config containerd.toml &
for archive in *.tar; do
  [ -e "$archive" ] || continue
  ctr --connect-timeout 30s --namespace k8s.io images import "$archive"
  mv "$archive" "${archive%.tar}.imported"
  : >"${archive%.tar}.imported"
done
exec kubelet --config kubelet.json --kubeconfig admin.kubeconfig --hostname-override "$2" --node-ip "$3"
