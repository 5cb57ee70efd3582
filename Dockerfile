# One image for every machine: the binary loads the GPU's driver at run time, if there is one.
#
#   docker build -t truenear .
#   docker build -t truenear:rocm --build-arg BASE=rocm/dev-ubuntu-24.04:6.3.3-complete .

# BASE needs a glibc at least as new as BUILDER's.
ARG BUILDER=docker.io/library/rust:1.95-slim-bookworm
ARG BASE=docker.io/library/debian:bookworm-slim

FROM ${BUILDER} AS build
# A Cargo profile: release or dev.
ARG PROFILE=release
WORKDIR /src
COPY Cargo.toml Cargo.lock ./
COPY crates crates
COPY kernels kernels
COPY proto proto
RUN cargo install --locked --profile "$PROFILE" --path crates/truenear --root /out

FROM ${BASE}
LABEL org.opencontainers.image.title="Truenear" \
      org.opencontainers.image.description="Exact vector search on a GPU" \
      org.opencontainers.image.licenses="Apache-2.0"
# The certificates are for buckets. The rest is the Vulkan loader, for wgpu, and what NVIDIA's Vulkan driver links to.
# For Vulkan on an Intel or AMD card, add --build-arg PACKAGES=mesa-vulkan-drivers.
ARG PACKAGES=
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates libegl1 libvulkan1 libxext6 $PACKAGES \
    && rm -r /var/lib/apt/lists/* \
    && install -d -o 10001 -g 10001 /data
COPY LICENSE /usr/share/doc/truenear/
COPY --from=build /out/bin/truenear /usr/local/bin/

# With `--gpus all`, NVIDIA's runtime then mounts the driver, which is all that Truenear needs of CUDA.
# GKE mounts it under /usr/local/nvidia instead. Compiled kernels are kept in /data, so only a first start waits for them.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,graphics,utility \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} \
    HOME=/tmp \
    TRUENEAR_DATA_DIR=/data \
    TRUENEAR_HTTP=0.0.0.0:6333 \
    TRUENEAR_GRPC=0.0.0.0:6334
# Numeric, so that Kubernetes can tell that it is not root.
USER 10001:10001
WORKDIR /data
VOLUME /data
EXPOSE 6333 6334
HEALTHCHECK --interval=15s --timeout=6s --start-period=10m CMD ["truenear", "health"]
ENTRYPOINT ["truenear"]
CMD ["serve"]
