# The demo, in containers. After `docker compose up`:
#   curl -i http://127.0.0.1:8080/products/42
#   curl -i http://127.0.0.1:8080/brands
# The status page is at http://127.0.0.1:8081/, with the token "demo" unless BLOOMGATE_ADMIN_TOKEN is set.
name: bloomgate

x-database-url: &database-url postgresql://shop:shop@postgres/shop

x-confined: &confined
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-bloomgate: &bloomgate
  <<: *confined
  build: { context: ., target: gateway }
  environment:
    DATABASE_URL: *database-url
    BLOOMGATE_ADMIN_TOKEN: ${BLOOMGATE_ADMIN_TOKEN:-demo}
  volumes: ["./demo/bloomgate.json:/etc/bloomgate/bloomgate.json:ro"]

services:
  postgres:
    image: postgres:17
    environment: { POSTGRES_USER: shop, POSTGRES_PASSWORD: shop, POSTGRES_DB: shop }
    healthcheck:
      # Over TCP, because the image's first, temporary server listens on a Unix socket alone.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=shop]
      interval: 2s
      retries: 60

  redis:
    image: redis:7
    command: [redis-server, --save, "", --maxmemory, 256mb, --maxmemory-policy, allkeys-lru]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 2s
      retries: 30

  api:
    <<: *confined
    build: { context: ., target: demo-api }
    environment:
      DATABASE_URL: *database-url
    depends_on:
      postgres: { condition: service_healthy }
    healthcheck:
      # It listens once it has generated the products.
      test: [CMD, curl, -fsS, "http://127.0.0.1:3000/products"]
      interval: 2s
      retries: 150

  install:
    <<: *bloomgate
    command: [install, --config, /etc/bloomgate/bloomgate.json]
    healthcheck: { disable: true }
    depends_on:
      api: { condition: service_healthy }

  gateway:
    <<: *bloomgate
    ports: ["127.0.0.1:8080:8080", "127.0.0.1:8081:8081"]
    stop_grace_period: 30s
    healthcheck:
      test: [CMD, curl, -fsS, "http://127.0.0.1:8081/readyz"]
      interval: 2s
      retries: 60
    depends_on:
      install: { condition: service_completed_successfully }
      redis: { condition: service_healthy }
