"""The same form, policy and queue on KubeSpawner. Only this room needs the `kubernetes` extra."""
