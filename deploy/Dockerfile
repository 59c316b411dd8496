# From the top of the repository: docker build -f deploy/Dockerfile -t resurgo:0.1.0 .

FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo install --locked --path services/cli --root /out

# A whole system, because the agent's `exec` tool needs a shell and the usual commands.
FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --home-dir /var/lib/resurgo resurgo \
    && install --directory --owner resurgo --group resurgo --mode 0700 /var/lib/resurgo
COPY --from=build /out/bin/resurgo /usr/local/bin/resurgo

USER 10001:10001
ENV RESURGO_HOME=/var/lib/resurgo \
    RESURGO_COORDINATOR__LISTEN=0.0.0.0:7411 \
    RESURGO_COORDINATOR__HTTP_LISTEN=0.0.0.0:7413 \
    RESURGO_GATEWAY__LISTEN=0.0.0.0:7410 \
    RESURGO_GATEWAY__HTTP_LISTEN=0.0.0.0:7412
EXPOSE 7410 7411 7412 7413
# tini reaps the processes that commands leave behind.
ENTRYPOINT ["tini", "--", "resurgo"]
CMD ["up"]
