# A bundle is too large for a ConfigMap, so each site has an image. It gets only what the daemon needs: the plant's
# readings, in history.npz and the report, stay out. A pattern may match nothing, as a given model has no such file.
FROM stillwell
COPY --chown=10001 bundle/*.json bundle/calibration.np[z] bundle/localizer.onn[x] bundle/diagnoser.onn[x] /bundle/
