# docker compose -f docker-compose.yml -f docker-compose.replicas.yml up
services:
  reward:
    ports: !reset []
    deploy:
      replicas: 2

  proxy:
    image: nginxinc/nginx-unprivileged:1.28-alpine
    ports:
      - 127.0.0.1:8000:8000
    volumes:
      - ./docker/nginx.conf:/etc/nginx/conf.d/default.conf:ro
    depends_on:
      reward:
        condition: service_healthy
        restart: true
    restart: unless-stopped
