FROM debian:trixie-slim AS build
WORKDIR /source
COPY scripts/install-packages scripts/
RUN scripts/install-packages build package
COPY . .
RUN scripts/package

# The demo's product API, for docker-compose.yml.
FROM debian:trixie-slim AS demo-api
RUN apt-get update \
 && apt-get install -y --no-install-recommends curl python3 python3-psycopg2 \
 && rm -rf /var/lib/apt/lists/*
WORKDIR /app
COPY demo demo
COPY testbed testbed
USER 10001:10001
EXPOSE 3000
CMD ["python3", "-m", "demo.api", "--address", "0.0.0.0"]

FROM debian:trixie-slim AS gateway
COPY --from=build /source/build/bloomgate_*.deb /tmp/
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates curl tzdata /tmp/bloomgate_*.deb \
 && rm -rf /var/lib/apt/lists/* /tmp/bloomgate_*.deb \
 && useradd --uid 10001 --user-group --no-create-home --shell /usr/sbin/nologin bloomgate
USER 10001:10001
EXPOSE 8080 8081
HEALTHCHECK --interval=5s --timeout=3s --start-period=5m CMD ["curl", "-fsS", "http://127.0.0.1:8081/readyz"]
ENTRYPOINT ["bloomgate"]
CMD ["serve", "--config", "/etc/bloomgate/bloomgate.json"]
