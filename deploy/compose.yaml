# The emulated ten tanks, with everything an operator sees: docker compose -f deploy/compose.yaml up
# For a trial on one machine. Only loopback is published, since nothing here has a password.
name: stillwell

x-stillwell: &stillwell
  build: { context: .., dockerfile: deploy/Dockerfile }
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  depends_on: [mosquitto]

services:
  mosquitto:
    image: eclipse-mosquitto:2
    volumes: ["./compose/mosquitto.conf:/mosquitto/config/mosquitto.conf:ro"]

  emulator:
    <<: *stillwell
    command: [sim, /etc/stillwell/scenario.toml, --broker, "mosquitto:1883"]
    volumes: ["./compose/scenario.toml:/etc/stillwell/scenario.toml:ro"]

  daemon:
    <<: *stillwell
    ports: ["127.0.0.1:9410:9410", "127.0.0.1:5502:5502"]
    volumes:
      - ./compose/site.toml:/etc/stillwell/site.toml:ro
      - ./compose/tags.csv:/etc/stillwell/tags.csv:ro
      - ../plant_sim/stillwell_sim/bundles/tanks:/etc/stillwell/bundle:ro
      - state:/var/lib/stillwell

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes: ["./prometheus:/etc/prometheus:ro"]

  alertmanager:
    image: prom/alertmanager:v0.28.1
    ports: ["127.0.0.1:9093:9093"]
    volumes: ["./prometheus/alertmanager.yml:/etc/alertmanager/alertmanager.yml:ro"]

  grafana:
    image: grafana/grafana:12.1.0
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/stillwell.json
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/stillwell.yaml:ro
      - ./grafana/provider.yaml:/etc/grafana/provisioning/dashboards/stillwell.yaml:ro
      - ./grafana/stillwell.json:/etc/grafana/dashboards/stillwell.json:ro

volumes:
  state:
