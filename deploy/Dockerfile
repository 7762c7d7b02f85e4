# From the repository's root: docker build -f deploy/Dockerfile -t lockdog .
FROM rust:1.100-slim-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --locked --release --bin lockdog && deploy/rootfs target/release/lockdog /rootfs

FROM scratch
COPY --from=build /rootfs /
USER 65532:65532
ENV PATH=/usr/bin
# Loopback, the program's default, cannot be reached from outside a container.
ENV LOCKDOG_WEB_LISTEN_ADDRESS=:19121
EXPOSE 19121
ENTRYPOINT ["lockdog"]
CMD ["agent"]
