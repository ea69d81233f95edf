# docker compose -f deploy/cluster/compose.yaml up -d --scale worker=4
# docker compose -f deploy/cluster/compose.yaml exec shapedex cat /data/shapes.duckdb.token
name: shapedex-cluster

x-node: &node
  build:
    context: ../..
    dockerfile: deploy/Dockerfile
    args:
      EXTRAS: pdf,svg,cluster
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-dask: &dask
  <<: *node
  entrypoint: [dask]
  networks: [dask]
  healthcheck:
    disable: true # the image's check requires a shapedex server

services:
  shapedex:
    <<: *node
    depends_on: [scheduler]
    networks: [default, dask]
    ports:
      - "127.0.0.1:7447:7447"
    environment:
      SHAPEDEX_CLUSTER: tcp://scheduler:8786
      # Safe only while the port is published on loopback alone: ../compose.yaml shows how to enable TLS.
      SHAPEDEX_BEHIND_PROXY: "true"
      SHAPEDEX_TOKEN:
      SHAPEDEX_READ_TOKENS:
    volumes:
      - data:/data
    stop_grace_period: 60s # the drain, then a checkpoint

  scheduler:
    <<: *dask
    command: [scheduler, --host, scheduler, --port, "8786", --no-dashboard, --dashboard-address, "127.0.0.1:0"]

  worker:
    <<: *dask
    depends_on: [scheduler]
    command: [worker, "tcp://scheduler:8786", --nthreads, "1", --no-dashboard, --dashboard-address, "127.0.0.1:0"]
    deploy:
      replicas: 2

networks:
  # Dask's ports allow code execution, so none is published and the network has no external route.
  dask:
    internal: true

volumes:
  data:
