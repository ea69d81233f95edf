# From the repository's root: docker build -f deploy/Dockerfile -t shapedex .
# The tag must equal .python-version; `make lint` checks it.
FROM python:3.14-slim

# Such as "pdf,svg,cluster".
ARG EXTRAS="pdf,svg"

RUN --mount=type=bind,target=/source \
    pip install --no-cache-dir "/source[${EXTRAS}]" && \
    useradd --uid 10001 --no-create-home shapedex && \
    install -d -o shapedex /data /var/cache/shapedex
USER 10001
WORKDIR /data

ENV SHAPEDEX_DB=/data/shapes.duckdb \
    NUMBA_CACHE_DIR=/var/cache/shapedex \
    OPENBLAS_NUM_THREADS=1

# Compile the kernels for the builder's CPU. On a different CPU model, the server recompiles them at start-up.
RUN python -m shapedex_server.service.warmup

# The server rejects this address unless TLS or SHAPEDEX_BEHIND_PROXY is configured.
ENV SHAPEDEX_LISTEN=0.0.0.0:7447
EXPOSE 7447
VOLUME /data

# The probe finds the server through the store's lock file, with or without TLS.
HEALTHCHECK --interval=30s --timeout=10s --start-period=60s CMD ["python", "-m", "shapedex.transports.probe"]

ENTRYPOINT ["shapedex"]
CMD ["serve"]
