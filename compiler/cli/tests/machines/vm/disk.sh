# Makes `disk`, `kernel` and an ssh `key` in the working folder, for the architecture in $1: Debian as
# its installer leaves it, with systemd, cgroup v2, AppArmor and one ordinary user.
set -eu
ssh-keygen -q -t ed25519 -N '' -C '' -f key

mkdir -p added/etc/systemd/network added/etc/ssh/sshd_config.d
echo laptop > added/etc/hostname
echo '127.0.0.1 localhost laptop' > added/etc/hosts
printf '[Match]\nMACAddress=52:54:00:12:34:56\n[Network]\nAddress=10.0.2.15/24\n' > added/etc/systemd/network/qemu.network
echo 'AuthorizedKeysFile /etc/ssh/tester.pub' > added/etc/ssh/sshd_config.d/tester.conf
cp key.pub added/etc/ssh/tester.pub
chmod -R a+rX added

# A user namespace has a binfmt_misc of its own, so this machine's stays as it is.
with_emulator() {
    register='mount -t binfmt_misc none /proc/sys/fs/binfmt_misc
        cat /usr/lib/binfmt.d/qemu-aarch64.conf > /proc/sys/fs/binfmt_misc/register; exec "$@"'
    unshare --user sh -ec 'until grep -q . /proc/self/gid_map; do sleep 0.1; done; exec "$@"' sh \
        unshare --mount --pid --kill-child --mount-proc sh -ec "$register" sh "$@" &
    while [ "$(readlink /proc/$!/ns/user)" = "$(readlink /proc/self/ns/user)" ]; do sleep 0.1; done
    for map in uid_map gid_map; do echo '0 0 65536' > /proc/$!/$map; done
    wait $!
}

system=linux-image-cloud-$1,tiny-initramfs,systemd-sysv,udev,kmod,libpam-systemd,dbus,dbus-user-session
system=$system,apparmor,openssh-server,ca-certificates,git,uidmap,crun,procps
case $1 in
    amd64) start= tools=podman,docker.io,docker-cli,containernetworking-plugins,iproute2 ;;
    arm64) start=with_emulator tools=runc,qemu-system-arm ;;
esac
unused='timers.target getty.target ldconfig.service'
mirror=${ENVC_SOURCE_APT:-}
$start mmdebstrap --quiet --mode=root --variant=apt --architectures=$1 --include=$system,$tools \
    --skip=check/qemu --dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/locale/*' \
    --customize-hook='cp -R added/. "$1"' \
    --customize-hook='chroot "$1" useradd --create-home --shell /bin/bash --password "*" ada' \
    --customize-hook='chroot "$1" systemctl enable systemd-networkd' \
    --customize-hook="chroot \"\$1\" systemctl mask $unused" \
    --customize-hook='rm -f "$1"/etc/systemd/system/*.wants/docker.* "$1"/etc/systemd/system/*.wants/containerd.*' \
    trixie tree ${mirror%% *}
cp tree/boot/vmlinuz-* kernel
mkfs.ext4 -q -d tree disk 8G
rm -r --one-file-system tree added
