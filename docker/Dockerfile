# From the repository's root:  docker build --file docker/Dockerfile --target api .
# The targets are api, cuda, rocm and vulkan. Each keeps its data in /data and runs as user 10001.

ARG PYTHON_IMAGE=python:3.12-slim-trixie
ARG ROCM_IMAGE=rocm/dev-ubuntu-24.04:7.0-complete

FROM ${PYTHON_IMAGE} AS source
COPY . /source
RUN pip wheel --no-cache-dir --no-deps --wheel-dir /dist /source && cp /source/constraints.txt /dist

FROM ${PYTHON_IMAGE} AS base
RUN useradd --uid 10001 --home-dir /data --create-home tiletune
ENV TILETUNE_HOME=/data TILETUNE_LOG_FORMAT=json PIP_NO_CACHE_DIR=1 PIP_CONSTRAINT=/dist/constraints.txt
RUN --mount=from=source,source=/dist,target=/dist pip install "$(echo /dist/*.whl)[server]"
WORKDIR /data
ENTRYPOINT ["tiletune"]

FROM base AS api
USER 10001
EXPOSE 8000
CMD ["serve", "--host", "0.0.0.0", "--no-workers"]

# The NVIDIA Container Toolkit supplies the driver. g++ builds the emulator.
FROM base AS cuda
RUN apt-get update && apt-get install --yes --no-install-recommends g++ && rm -rf /var/lib/apt/lists/*
RUN --mount=from=source,source=/dist,target=/dist pip install "$(echo /dist/*.whl)[server,cuda]"
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001
CMD ["worker", "--server", "http://api:8000", "--pool", "cuda"]

# Kernels are compiled with ROCm's own clang.
FROM ${ROCM_IMAGE} AS rocm
RUN apt-get update && apt-get install --yes --no-install-recommends g++ python3-venv && rm -rf /var/lib/apt/lists/*
RUN useradd --uid 10001 --home-dir /data --create-home tiletune && python3 -m venv /opt/tiletune
ENV TILETUNE_HOME=/data TILETUNE_LOG_FORMAT=json PIP_NO_CACHE_DIR=1 PIP_CONSTRAINT=/dist/constraints.txt
ENV ROCM_PATH=/opt/rocm ROCM_HOME=/opt/rocm PATH=/opt/tiletune/bin:/opt/rocm/bin:/opt/rocm/llvm/bin:$PATH
RUN --mount=from=source,source=/dist,target=/dist pip install "$(echo /dist/*.whl)[server,rocm]"
WORKDIR /data
ENTRYPOINT ["tiletune"]
USER 10001
CMD ["worker", "--server", "http://api:8000", "--pool", "rocm"]

# Debian 13's shaderc and Mesa have cooperative matrices; Debian 12's do not. Mesa drives AMD and Intel GPUs.
# For an NVIDIA GPU the Container Toolkit supplies the driver, which needs libEGL and libXext.
FROM base AS vulkan
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ libegl1 libshaderc1 libvulkan1 libxext6 mesa-vulkan-drivers \
    && rm -rf /var/lib/apt/lists/*
RUN --mount=from=source,source=/dist,target=/dist pip install "$(echo /dist/*.whl)[server,vulkan]"
ENV NVIDIA_DRIVER_CAPABILITIES=compute,graphics,utility
USER 10001
CMD ["worker", "--server", "http://api:8000", "--pool", "vulkan"]
