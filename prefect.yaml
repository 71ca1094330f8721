# Copy this file beside your settings, then: prefect --no-prompt deploy --all
name: recpipe

# The flows come from the installed package, so there is no code to fetch. Relative paths start here.
pull:
  - prefect.deployments.steps.set_working_directory:
      directory: "{{ $PWD }}"

# Set no concurrency_limit: nightly and adhoc each allow one run at a time in a workspace, by a lock that is kept there.
deployments:
  - name: nightly
    entrypoint: recpipe.deployments.nightly
    work_pool: {name: cpu}
    parameters: {config: recpipe.yaml, workspace: workspace}
    schedules:
      - {cron: "30 2 * * *", timezone: UTC}

  # Experiments and backfills: prefect deployment run recpipe-adhoc/adhoc -p model=gde
  - name: adhoc
    entrypoint: recpipe.deployments.adhoc
    work_pool: {name: cpu}
    parameters: {config: recpipe.yaml, workspace: workspace}

  # Used when the settings say `worker: {pool: gpu}`. The deployment must be named after its pool.
  - name: gpu
    entrypoint: recpipe.deployments.train
    work_pool: {name: gpu}
