# Makes `disk`, `kernel` and an ssh `key` in the working folder: Debian as its installer leaves it,
# with systemd, cgroup v2, AppArmor and one ordinary user.
set -eu
ssh-keygen -q -t ed25519 -N '' -C '' -f key

mkdir -p added/etc/systemd/network added/etc/ssh/sshd_config.d
echo laptop > added/etc/hostname
echo '127.0.0.1 localhost laptop' > added/etc/hosts
printf '[Match]\nType=ether\n[Network]\nAddress=10.0.2.15/24\n' > added/etc/systemd/network/qemu.network
echo 'AuthorizedKeysFile /etc/ssh/tester.pub' > added/etc/ssh/sshd_config.d/tester.conf
cp key.pub added/etc/ssh/tester.pub
chmod -R a+rX added

system=linux-image-cloud-amd64,tiny-initramfs,systemd-sysv,udev,kmod,libpam-systemd,dbus,dbus-user-session
tools=apparmor,openssh-server,ca-certificates,git,uidmap,crun,podman,procps
mirror=${ENVC_SOURCE_APT:-}
mmdebstrap --quiet --mode=root --variant=apt --architectures=amd64 --include=$system,$tools \
    --dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/locale/*' \
    --customize-hook='cp -R added/. "$1"' \
    --customize-hook='chroot "$1" useradd --create-home --shell /bin/bash --password "*" ada' \
    --customize-hook='chroot "$1" systemctl enable systemd-networkd' \
    --customize-hook='chroot "$1" systemctl mask timers.target getty.target ldconfig.service' \
    trixie tree ${mirror%% *}
cp tree/boot/vmlinuz-* kernel
mkfs.ext4 -q -d tree disk 4G
rm -r --one-file-system tree added
