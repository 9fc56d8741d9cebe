# Debian 12 with Airlock's tools, for macOS and Windows. Mount the tree at /airlock.
# Untested: no container engine has built this file. See docs/install.md.
FROM --platform=linux/amd64 debian:12

COPY packages.txt /setup/
COPY tools/install-packages /setup/tools/
RUN sh /setup/tools/install-packages run build qemu uefi bochs gdb test \
    && git config --system --add safe.directory /airlock \
    && rm -rf /setup /var/lib/apt/lists/*

WORKDIR /airlock
CMD ["make", "run"]
