# The production image: no local broker and no embedded chat model.
# The compose demo builds it with EXTRAS=local, for the chat model.
FROM python:3.11-slim AS build
ARG EXTRAS=""
RUN pip install --no-cache-dir uv
WORKDIR /source
COPY pyproject.toml README.md topics.yaml ./
COPY schemas schemas
COPY processors processors
ENV UV_PROJECT_ENVIRONMENT=/opt/tidegate UV_COMPILE_BYTECODE=1
RUN uv sync --no-dev --no-editable ${EXTRAS:+--extra $EXTRAS}

FROM python:3.11-slim
# The embedded chat model links against OpenMP, and time zones in expressions come from tzdata.
RUN apt-get update \
    && apt-get install -y --no-install-recommends libgomp1 tzdata \
    && rm -rf /var/lib/apt/lists/*
RUN useradd --create-home --uid 10001 tidegate \
    && install -d -o tidegate /var/lib/tidegate /home/tidegate/.cache
COPY --from=build /opt/tidegate /opt/tidegate
ENV PATH=/opt/tidegate/bin:$PATH TIDEGATE_STATE_DIR=/var/lib/tidegate
USER 10001
WORKDIR /home/tidegate
ENTRYPOINT ["tidegate"]
CMD ["run"]
