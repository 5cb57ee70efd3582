# Adds an AMD card to compose.yaml. First: export RENDER_GID=$(stat -c %g /dev/kfd)
services:
  truenear:
    image: truenear:rocm
    build:
      context: ..
      args:
        BASE: docker.io/rocm/dev-ubuntu-24.04:6.3.3-complete
    environment:
      TRUENEAR_DEVICE: hip:0
    devices: [/dev/kfd, /dev/dri]
    group_add: ["${RENDER_GID:?the group that owns /dev/kfd}"]
