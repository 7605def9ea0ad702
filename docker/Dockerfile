FROM python:3.11-slim AS base
RUN useradd --create-home --uid 1000 auxreward && install -d -o auxreward /data /work
ENV PATH=/opt/venv/bin:$PATH PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1

FROM base AS agent
COPY . /src
RUN python -m venv /opt/venv \
    && /opt/venv/bin/pip install -c /src/constraints.txt --index-url https://download.pytorch.org/whl/cpu --no-deps torch \
    && /opt/venv/bin/pip install -c /src/constraints.txt "/src[cpu,agent]"
USER auxreward
WORKDIR /work
CMD ["python", "-m", "agent"]

FROM base AS service
# `cpu` or `gpu`. The GPU wheels bring CUDA and cuDNN, so the host needs only its driver.
ARG EXTRA=cpu
COPY . /src
RUN python -m venv /opt/venv && /opt/venv/bin/pip install -c /src/constraints.txt "/src[$EXTRA]"
USER auxreward
# The token's file goes in the volume, so it outlasts the container and replicas share it.
ENV XDG_CONFIG_HOME=/data/config
VOLUME /data
EXPOSE 8000
CMD ["auxreward", "serve", "--host", "0.0.0.0", "--port", "8000", "--store", "/data/store", "--preload", "/src/models"]
