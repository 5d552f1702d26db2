# For Zero to JupyterHub. docs/kubernetes.md has the commands.
hub:
  # Built from the Containerfile beside this file.
  image: {name: registry.example.edu/labpod-hub, tag: "1"}
  allowNamedServers: true
  extraEnv:
    HUB_POD_IP:
      valueFrom: {fieldRef: {fieldPath: status.podIP}}
  extraConfig:
    labpod: |
      import os
      from labpod_spawner import use_labpod

      use_labpod(c, engine="kubernetes")
      # With the chart's 0, a wrong request would leave the form, and lose what was typed.
      c.JupyterHub.tornado_settings.update({"slow_spawn_timeout": 3})
      # On the Hub's volume, which must not be NFS.
      c.LabPod.state_dir = "/srv/jupyterhub/labpod-state"
      # The proxy is another pod.
      c.LabPod.service_ip = os.environ["HUB_POD_IP"]
      c.LabPod.service_port = 8765
      c.LabPodKubeSpawner.prometheus_url = "http://prometheus-operated.monitoring:9090"

      c.LabPod.gpu_modes = ["none", "whole", "shared", "mig"]
      c.LabPod.max_gpu_count = 2
  networkPolicy:
    ingress:
      - ports: [{port: 8765}]
        from: [{podSelector: {matchLabels: {component: proxy}}}]

proxy:
  chp:
    networkPolicy:
      egress:
        - ports: [{port: 8765}]
          to: [{podSelector: {matchLabels: {component: hub}}}]

singleuser:
  # On a V100, a P100 or an older card, take the tag cuda12-pytorch-2.6.0.
  image: {name: quay.io/jupyter/pytorch-notebook, tag: cuda12-latest}
  startTimeout: 1800
  # This would add a privileged container, and HAMi denies a GPU pod that has one. The chart's network policy also
  # keeps pods from a cloud's metadata server, if your cluster enforces network policies.
  cloudMetadata: {blockWithIptables: false}
  storage:
    # One home for all of a user's workspaces, which may run on different nodes. Name a class that can do that.
    dynamic: {pvcNameTemplate: "claim-{username}", storageAccessModes: [ReadWriteMany], storageClass: shared-files}
  extraTolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}

# HAMi's pods go to its own scheduler. With one scheduler for the rest, there are not three that race.
scheduling:
  userScheduler: {enabled: false}

# It goes by the Hub's last_activity, and the service reports busy workspaces as active.
cull: {enabled: true, timeout: 14400}
