# docker compose -f deploy/compose.yaml up -d
# docker compose -f deploy/compose.yaml exec shapedex cat /data/shapes.duckdb.token
name: shapedex

services:
  shapedex:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    ports:
      - "127.0.0.1:7447:7447"
      - "127.0.0.1:9447:9447" # Prometheus metrics, which need no token.
    environment:
      # Safe only while port 7447 is published on loopback alone. To serve other machines, remove this setting and that
      # port's "127.0.0.1:", and enable the TLS and volume lines. The files must be readable by user 10001.
      SHAPEDEX_BEHIND_PROXY: "true"
      # SHAPEDEX_TLS_CERT: /secrets/cert.pem
      # SHAPEDEX_TLS_KEY: /secrets/key.pem
      SHAPEDEX_METRICS: 0.0.0.0:9447
      SHAPEDEX_LOG_FORMAT: json
      # SHAPEDEX_TOKEN_FILE: /secrets/tokens.toml
      SHAPEDEX_TOKEN:
      SHAPEDEX_READ_TOKENS:
    volumes:
      - data:/data
      # Mount the directory, not its files, so that the server sees a file that is replaced.
      # - ./secrets:/secrets:ro
    # Allow 2.4 GB for each million shapes, and 1 GiB for each concurrent sandboxed SQL query.
    mem_limit: ${SHAPEDEX_MEMORY:-8g}
    logging:
      driver: local
      options: {max-size: 20m, max-file: "10"}
    init: true
    restart: unless-stopped
    stop_grace_period: 60s # the drain, then a checkpoint
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

volumes:
  data:
