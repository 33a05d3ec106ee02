# A served flock. From the root of a clone:
#   docker build -f examples/Dockerfile -t support .
#   docker run -p 8000:8000 -e FLOCK_TOKEN -e FLOCK_JOURNAL -e FLOCK_MODEL -e OPENAI_API_KEY support
FROM python:3.13-slim
COPY pyproject.toml constraints.txt build_backend.py README.md LICENSE /flock/
COPY flock /flock/flock
COPY agents /flock/agents
COPY routers /flock/routers
RUN pip install --no-cache-dir --constraint /flock/constraints.txt "/flock[serve,postgres]" && useradd --create-home flock
USER flock
WORKDIR /home/flock
COPY examples/tutors.py app.py
CMD ["flockctl", "serve", "app.py", "--host", "0.0.0.0"]
