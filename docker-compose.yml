name: auxreward

services:
  reward:
    build:
      context: .
      dockerfile: docker/Dockerfile
      target: service
    # Inside the container it listens on every address. `ports` keeps it to this machine.
    command: auxreward serve --host 0.0.0.0 --port 8000 --store /data/store --preload /src/models --allowed-host reward
    ports:
      - 127.0.0.1:8000:8000
    environment:
      AUXREWARD_TOKEN: ${AUXREWARD_TOKEN:-}
    volumes:
      - store:/data
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/readyz'); exit(c.getresponse().status != 200)
      interval: 10s
      timeout: 5s
      start_period: 60s
    init: true
    restart: unless-stopped
    stop_grace_period: 35s

  # docker compose --profile agent up
  agent:
    profiles: [agent]
    build:
      context: .
      dockerfile: docker/Dockerfile
      target: agent
    command: python -m agent.interact --reward-url http://reward:8000
    volumes:
      - runs:/work
    depends_on:
      reward:
        condition: service_healthy
    init: true

volumes:
  store:
  runs:
