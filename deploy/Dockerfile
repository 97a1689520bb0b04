# One replica of a team's gateway. From the root of the repository:
#   docker build -f deploy/Dockerfile -t trunkline .
# It has Python and no MCP server. Add yours in an image of your own. docs/team.md has the steps.

FROM python:3.11-slim-bookworm AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY src src
COPY adapters adapters
RUN python -m venv /opt/trunkline \
    && /opt/trunkline/bin/pip install --no-cache-dir -c constraints.txt '.[postgres,otel]'

FROM python:3.11-slim-bookworm
RUN useradd --uid 10001 --create-home --home-dir /var/lib/trunkline trunkline
COPY --from=build /opt/trunkline /opt/trunkline
ENV PATH=/opt/trunkline/bin:$PATH TRUNKLINE_HOME=/var/lib/trunkline/state
USER 10001
WORKDIR /var/lib/trunkline
VOLUME /var/lib/trunkline
EXPOSE 8800
HEALTHCHECK --start-period=30s CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8800); c.request('GET', '/readyz'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["trunkline"]
CMD ["mcp", "--http", "0.0.0.0:8800", "--config", "/etc/trunkline/team.json"]
