# docker compose -f docker-compose.yml -f docker-compose.gpu.yml up --build
services:
  reward:
    image: auxreward-reward-gpu
    build:
      args:
        EXTRA: gpu
    command: auxreward serve --host 0.0.0.0 --port 8000 --store /data/store --preload /src/models --allowed-host reward --device cuda
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]
