# Adds an NVIDIA card to compose.yaml. The host needs the NVIDIA Container Toolkit.
services:
  truenear:
    environment:
      TRUENEAR_DEVICE: cuda:0
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]
