"""This machine's cards: NVML, CDI, Xids, and the container that a process is in."""
