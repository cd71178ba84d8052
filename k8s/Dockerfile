# From the repository's root:  docker build -f k8s/Dockerfile -t graphfill .
FROM python:3.14-slim

# KubeRay's probes call wget, and Triton needs a C compiler to launch a GPU's kernels.
RUN apt-get update && apt-get install -y --no-install-recommends wget gcc libc6-dev \
  && rm -rf /var/lib/apt/lists/*

# For CPUs alone, TORCH_INDEX may name an index that has torch's much smaller CPU build.
ARG TORCH_INDEX=
RUN pip install --no-cache-dir ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} torch==2.16.0

COPY pyproject.toml README.md LICENSE /src/
COPY graphfill /src/graphfill
ARG EXTRAS=s3,gcs,azure,pyg
RUN pip install --no-cache-dir "/src[$EXTRAS]" && rm -rf /src && useradd --create-home --uid 1000 graphfill

USER 1000
WORKDIR /home/graphfill
ENV NUMBA_CACHE_DIR=/home/graphfill/.numba RAY_USAGE_STATS_ENABLED=0
# GKE mounts the GPU's driver here.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
# This compiles the common kernels. They are used on processors of the builder's kind.
RUN graphfill generate /tmp/graph --nodes 300 --edges 900 --attributes 8 --missing 0.2 \
  && graphfill train /tmp/graph --out /tmp/run --max-steps 2 && rm -rf /tmp/graph /tmp/run
