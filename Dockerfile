# The gateway alone. docs/guides/deployment.md says how to run it, and how to add a stdio upstream.

FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
# Arm kernels have pages of up to 64 KB, and the allocator must be built for the largest that it may meet.
RUN if [ "$(uname -m)" = aarch64 ]; then export JEMALLOC_SYS_WITH_LG_PAGE=16; fi \
    && cargo build --release --locked

# Not distroless: stdio upstreams are supervised through /bin/sh.
FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 lango \
    && useradd --uid 10001 --gid lango --home-dir /var/lib/lango --no-create-home --shell /usr/sbin/nologin lango \
    && install --directory --owner lango --group lango --mode 0700 /var/lib/lango
COPY --from=build /src/target/release/lango /usr/local/bin/lango
COPY LICENSE /usr/share/doc/lango/

# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
WORKDIR /etc/lango
VOLUME /var/lib/lango
EXPOSE 8402
ENTRYPOINT ["lango"]
CMD ["serve"]
