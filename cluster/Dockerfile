# One image for the head and the workers, with or without GPUs. From the repository's root:
#   docker build -f cluster/Dockerfile -t rsx-ray .
# PyTorch's wheels bring CUDA and NCCL, so the host supplies only the driver.
FROM python:3.14-slim
# GDAL needs libexpat1, KubeRay's health checks wget, and the cluster launcher ssh and rsync.
RUN apt-get update \
    && apt-get install -y --no-install-recommends libexpat1 openssh-client procps rsync wget \
    && rm -rf /var/lib/apt/lists/*
# GKE mounts the host's NVIDIA driver here, and does not add it to the loader's search path.
ENV PATH=$PATH:/usr/local/nvidia/bin LD_LIBRARY_PATH=/usr/local/nvidia/lib64
WORKDIR /opt/rsx-ray
COPY pyproject.toml constraints.txt README.md ./
COPY rsx_ray rsx_ray
COPY configs configs
COPY docs docs
# With boto3 the head can start EC2 instances.
RUN pip install --no-cache-dir -c constraints.txt . boto3
COPY jobs jobs
# The launcher mounts the token in ~/.ray, as a file of the host's user 1000.
RUN useradd --create-home --uid 1000 rsx && install -d -o rsx -g rsx /home/rsx/.ray
USER 1000
ENV HOME=/home/rsx RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
