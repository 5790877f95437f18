FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked -p seqline

FROM debian:bookworm-slim
# The certificates are for webhooks, push and S3, and curl is for health checks. A new volume takes its folder's owner.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --no-create-home --shell /usr/sbin/nologin seqline \
    && install -d -o seqline -g seqline -m 700 /data /files
COPY --from=build /source/target/release/seqline /usr/local/bin/
COPY LICENSE-APACHE LICENSE-MIT /usr/share/doc/seqline/
USER 10001
ENV SEQLINE_LISTEN=0.0.0.0:7878 SEQLINE_DATA=/data
VOLUME /data
EXPOSE 7878
ENTRYPOINT ["seqline"]
CMD ["serve"]
