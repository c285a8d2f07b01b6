# Your farm. Every key is optional, and the values shown uncommented are the defaults.
# Edit, then run `cdk deploy`. docs/reference/farm-yaml.md lists every key.

name: CUDA Deadline Cloud Farm
# stack_name: CudaFarm            # a second farm needs a name of its own
# region: us-west-2               # omitted: the region of your AWS profile
# bucket: my-existing-bucket      # omitted: one is created, and kept on destroy

# Searched in this order, after the farm's own S3 channel.
conda_channels: [deadline-cloud, conda-forge]

fleets:
  cuda:
    gpus: [a10g, l4]              # t4, a10g, l4, rtx-pro-4500, l40s, rtx-pro-server-6000
    gpus_per_worker: 1            # vCPUs and RAM follow from this and the chip
    market: on-demand             # or spot: cheaper, but may be interrupted
    max_workers: 1                # the fleet scales to zero when idle

  # big:
  #   gpu_memory_gib: 40          # instead of gpus: every chip with at least this much
  #   queues: [cuda]              # omitted: cuda and build
  #   cache_volume_gib: 200       # keeps conda environments from one worker to the next

  # cpu:
  #   gpus: []                    # for package builds and other work that needs no GPU
  #   market: spot

  # lab:                          # your own machines: see docs/machines.md
  #   market: on-premises
  #   gpu_memory_gib: 24

# Stops both queues when the money is spent or the last day has passed.
# budget: {usd: 200, from: 2027-01-01, until: 2027-03-31}

# notify: [me@example.com]        # mailed when a job ends or stalls

# data: [s3://my-datasets/scans]  # jobs may read these
# secrets: [wandb-key]            # and these Secrets Manager secrets
# images: [my-team/trainer]       # and pull from these ECR repositories

# tags: {team: vision}

# The web monitor. It needs IAM Identity Center, and a region holds one monitor.
# monitor:
#   subdomain: my-team
#   identity_center_arn: arn:aws:sso:::instance/ssoins-0123456789abcdef
