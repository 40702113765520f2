# From the root of the checkout: docker build -f packaging/Dockerfile -t withy .
FROM rust:1.95-bookworm AS build
COPY . /source
RUN cargo install --locked --path /source/cli --root /usr/local

FROM debian:bookworm-slim
# The public CAs are for backups to S3.
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates && rm -r /var/lib/apt/lists/* \
    && useradd --uid 7440 withy && install -d -o withy -m 700 /data /certs
COPY --from=build /usr/local/bin/withy /usr/local/bin/
USER withy
ENV WITHY_DATA_DIR=/data
VOLUME /data
EXPOSE 7440 7480
ENTRYPOINT ["withy"]
CMD ["start"]
