# A code location for Dagster+ or Kubernetes, with the dbt project and its manifest inside.
FROM python:3.12-slim

ARG DBT_PROJECT=dbt_project
# dagster-cloud for Dagster+; "dagster-k8s dagster-postgres" for the Helm chart.
ARG RUNTIME="dagster-cloud"

COPY pyproject.toml constraints.txt README.md /src/
COPY gov_assets /src/gov_assets
COPY dbt_project /src/dbt_project
RUN pip install --no-cache-dir --constraint /src/constraints.txt "/src[bigquery,postgres,snowflake]" ${RUNTIME}

COPY ${DBT_PROJECT} /opt/dbt_project
ENV DBT_PROJECT_DIR=/opt/dbt_project GOV_CACHE_DIR=/tmp/gov-cache DO_NOT_TRACK=1
WORKDIR /opt/dbt_project
RUN dbt deps && dbt parse

RUN useradd --create-home dagster
USER dagster
EXPOSE 4000
CMD ["dagster", "code-server", "start", "--host", "0.0.0.0", "--port", "4000", "--module-name", "gov_assets.definitions"]
