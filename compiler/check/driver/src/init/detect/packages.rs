//! The packages that `init` takes over from another file. That file is usually for Ubuntu, and a
//! name that Debian lacks would break the build, so these are the ones known to be in trixie.

const KNOWN: &str = "autoconf automake bash bc bison build-essential bzip2 ca-certificates clang \
    cmake curl default-libmysqlclient-dev default-mysql-client ffmpeg file fish flex g++ gcc \
    gdal-bin gettext gfortran ghostscript git git-lfs gnupg graphviz imagemagick jq less \
    libacl1-dev libarchive-dev libasound2-dev libblas-dev libbz2-dev libc6-dev libcairo2 \
    libcairo2-dev libcap-dev libclang-dev libcurl4-openssl-dev libdbus-1-dev libegl1 \
    libelf-dev libenchant-2-2 libenchant-2-dev libev-dev libevent-dev libexpat1-dev libffi-dev \
    libfontconfig-dev libfreetype-dev libfuse3-dev libgdal-dev libgeos-dev libgif-dev \
    libgirepository1.0-dev libgit2-dev libgl1 libglib2.0-dev libgmp-dev libgraphviz-dev \
    libgtk-3-dev libhdf5-dev libicu-dev libjpeg-dev libkrb5-dev liblapack-dev libldap-dev \
    libleveldb-dev liblz4-dev liblzma-dev libmagic-dev libmariadb-dev libmemcached-dev \
    libmpfr-dev libncurses-dev libopenblas-dev libopus-dev libpango1.0-dev libpcap-dev \
    libpcre2-dev libpng-dev libpq-dev libpq5 libproj-dev libprotobuf-dev librdkafka-dev \
    libreadline-dev librsvg2-dev libsasl2-dev libseccomp-dev libsecret-1-dev libsnappy-dev \
    libsndfile1 libsodium-dev libsqlite3-dev libssh2-1-dev libssl-dev libsystemd-dev libtiff-dev \
    libtool libudev-dev libusb-1.0-0-dev libuv1-dev libvips-dev libwayland-dev libwebp-dev \
    libx11-dev libxcb1-dev libxkbcommon-dev libxml2-dev libxml2-utils libxmlsec1-dev libxslt1-dev \
    libyaml-dev libzmq3-dev libzstd-dev lld locales m4 make mariadb-client mercurial meson nasm \
    ninja-build openssh-client openssl pandoc patch pkg-config poppler-utils portaudio19-dev \
    postgresql-client procps protobuf-compiler redis-server redis-tools ripgrep rsync sqlite3 \
    subversion swig tesseract-ocr tmux tzdata unixodbc-dev unzip uuid-dev wget xauth xvfb \
    xz-utils zip zlib1g-dev zsh zstd";

/// Ubuntu's or an older name, and the one in trixie.
const RENAMED: [(&str, &str); 9] = [
    ("libfontconfig1-dev", "libfontconfig-dev"),
    ("libfreetype6-dev", "libfreetype-dev"),
    ("libgl1-mesa-glx", "libgl1"),
    ("libjpeg8-dev", "libjpeg-dev"),
    ("libldap2-dev", "libldap-dev"),
    ("libmysqlclient-dev", "default-libmysqlclient-dev"),
    ("libncurses5-dev", "libncurses-dev"),
    ("libxslt-dev", "libxslt1-dev"),
    ("mysql-client", "default-mysql-client"),
];

pub(super) fn in_debian(name: &str) -> Option<&'static str> {
    let renamed = RENAMED.into_iter().find(|(old, _)| *old == name).map(|(_, new)| new);
    renamed.or_else(|| KNOWN.split(' ').find(|known| *known == name))
}
