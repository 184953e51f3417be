#!/guest/busybox sh
# shellcheck shell=dash
# In a guest: moves the folder "$1" behind the kernel's NFS server, and mounts it in its old place over loopback.
set -eu
busybox=/guest/busybox

$busybox depmod
$busybox modprobe -a nfsd nfsv4
$busybox ip link set lo up
$busybox mount -t nfsd nfsd /proc/fs/nfsd
$busybox mkdir -p /run /var/lib/nfs/v4recovery
$busybox touch /var/lib/nfs/etab
$busybox mv "$1" "$1.served"
$busybox mkdir "$1"

exportfs -i -o rw,async,no_root_squash,no_subtree_check,fsid=0 "127.0.0.1:$1.served"
rpc.mountd --no-nfs-version 2 --no-nfs-version 3
rpc.nfsd --no-nfs-version 3 --host 127.0.0.1 --port 2049 --grace-time 10 --lease-time 90
$busybox mount -t nfs4 -o vers=4.2,addr=127.0.0.1,clientaddr=127.0.0.1 127.0.0.1:/ "$1"
