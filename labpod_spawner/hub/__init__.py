"""What runs inside JupyterHub: settings, the form and the spawner."""
