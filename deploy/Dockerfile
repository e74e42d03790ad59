# From the repository's root: docker build -f deploy/Dockerfile -t stillwell .
FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY daemon daemon
COPY plant_sim plant_sim
COPY training training
RUN python -m venv /opt/stillwell && /opt/stillwell/bin/pip install --no-cache-dir --constraint constraints.txt '.[opcua]'

FROM python:3.11-slim
COPY --from=build /opt/stillwell /opt/stillwell
RUN useradd --uid 10001 stillwell && install -d -o stillwell /var/lib/stillwell
ENV PATH=/opt/stillwell/bin:$PATH XDG_CACHE_HOME=/var/lib/stillwell/.cache
USER 10001
WORKDIR /var/lib/stillwell
ENTRYPOINT ["stillwell"]
CMD ["run", "/etc/stillwell/site.toml"]
