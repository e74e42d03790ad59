# A bundle is too large for a ConfigMap, so each site has an image.
FROM stillwell
COPY --chown=10001 bundle /bundle
