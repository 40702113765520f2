# Three nodes with TLS and tokens on one machine. The status page is at https://localhost:7480.
name: withy

x-settings: &settings
  WITHY_LISTEN: 0.0.0.0:7440
  WITHY_HTTP: 0.0.0.0:7480
  WITHY_CERTS_DIR: /certs

x-node: &node
  image: withy
  pull_policy: never
  # Unlike on-failure, this also brings a node back after the Docker engine or the machine goes down.
  restart: unless-stopped
  depends_on:
    certs: {condition: service_completed_successfully}

services:
  certs:
    image: withy
    build: {context: .., dockerfile: packaging/Dockerfile}
    entrypoint: [sh, -c]
    command:
      - withy certs create --dir /data --hosts node1,node2,node3,localhost && cp -p /data/*.crt /data/node.key /certs
    volumes: ["ca:/data", "certs:/certs"]

  node1:
    <<: *node
    environment:
      <<: *settings
      WITHY_NAME: node1
      WITHY_ADVERTISE: node1:7440
      WITHY_JOIN: ${FOUNDER_JOIN:-}
    ports: ["127.0.0.1:7480:7480"]
    volumes: ["certs:/certs:ro", "data1:/data"]

  node2:
    <<: *node
    environment:
      <<: *settings
      WITHY_NAME: node2
      WITHY_ADVERTISE: node2:7440
      WITHY_JOIN: node1:7440
    ports: ["127.0.0.1:7481:7480"]
    volumes: ["certs:/certs:ro", "data2:/data"]

  node3:
    <<: *node
    environment:
      <<: *settings
      WITHY_NAME: node3
      WITHY_ADVERTISE: node3:7440
      WITHY_JOIN: node1:7440
    ports: ["127.0.0.1:7482:7480"]
    volumes: ["certs:/certs:ro", "data3:/data"]

  # docker compose run --rm cli status
  cli:
    image: withy
    pull_policy: never
    profiles: [cli]
    entrypoint: [sh, -c, 'WITHY_TOKEN=$$(cat /data/admin.token) exec withy "$$@"', withy]
    environment:
      WITHY_ENDPOINTS: node1:7440,node2:7440,node3:7440
      WITHY_CA_CERT: /certs/ca.crt
    volumes: ["certs:/certs:ro", "data1:/data:ro"]

volumes: {ca: {}, certs: {}, data1: {}, data2: {}, data3: {}}
