# Ends the VM. Firecracker stops only at a reboot, and says so on the command line.
stop() { "${envc_stop:-poweroff}" -f; }
load() { for module; do insmod "/modules/$module.ko"; done; }
find_root() { device=$(findfs "UUID=$root_id" 2>/dev/null); }
trap 'echo "envc: the VM could not start"; stop' EXIT
set -e

if [ "${1-}" = --in-root ]; then
    set +e
    start
    echo "envc: the command exited with $?"
    stop
fi

/bin/busybox mount -t proc proc /proc
mount -t devtmpfs dev /dev
load $usual_modules

# `envc run` shares a folder whose script takes over from here.
if [ -n "${envc_task-}" ]; then
    mount -t virtiofs envc /task
    . /task/.envc/start
fi

find_root || load $other_modules
tries=0
until find_root; do
    [ $((tries += 1)) -lt 100 ] || { echo "envc: no disk has the root file system"; exit; }
    sleep 0.1
done
mount -t ext4 -o ro,noload "$device" /image
mount -t tmpfs -o mode=755 changes /changes
mkdir -m 755 /changes/upper /changes/work
mount -t overlay -o lowerdir=/image,upperdir=/changes/upper,workdir=/changes/work root /root
cd /root
mkdir -p dev etc proc sys run/envc /dev/pts /dev/shm
mount -t devpts -o ptmxmode=0666,mode=0620,gid=5 devpts /dev/pts
mount -t tmpfs shm /dev/shm
mount -t sysfs sysfs sys
mount -t cgroup2 cgroup2 sys/fs/cgroup
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
hostname envc
ip link set lo up
rm -f etc/hosts
printf '127.0.0.1 localhost envc\n::1 localhost\n' > etc/hosts
cp /bin/busybox /init run/envc
ln -s busybox run/envc/modprobe
echo /run/envc/modprobe > /proc/sys/kernel/modprobe
mount --move /dev dev
mount -t proc proc proc
exec switch_root /root /run/envc/busybox sh /run/envc/init --in-root
