"""What takes the place of each DockerSpawner setting, for a hub that moves over with its settings in place."""

from collections.abc import Iterator

from traitlets.config import Config

_OURS = "c.LabPodSpawner"
_GROUPS = {
    f"Set {_OURS}.image.": "image container_image",
    "List the images in c.LabPod.images.": "allowed_images image_whitelist",
    f"The home is mounted by itself: see {_OURS}.home_root and home_path. Put other folders in data_mounts, or in "
    "team_mounts for writing.": "volumes mounts read_only_volumes format_volume_name escape",
    f"The form grants GPUs, and /dev/shm is half of the memory limit. See {_OURS}.capabilities and pids_limit, "
    "and put the rest in Podman's containers.conf.": "extra_host_config",
    f"Put it in the image, or see {_OURS}.host_users and environment.": "extra_create_kwargs",
    "Put it in the image's entrypoint, or in /usr/local/bin/before-notebook.d of a docker-stacks image.": (
        "post_start_cmd"
    ),
    f"Set {_OURS}.network if workspaces must reach other containers.": "network_name links",
    "It is not needed: ports are published on loopback, and workspaces reach the Hub through a socket.": (
        "use_internal_ip use_internal_hostname host_ip container_ip hub_ip_connect"
    ),
    "Set c.Spawner.port.": "container_port",
    f"Set {_OURS}.podman_url, a local socket.": "client_kwargs tls_config use_docker_client_env",
    "A container is always removed at its stop. Only the home lasts.": "remove remove_containers",
    "An image is pulled when it is missing. `podman pull` updates it.": "pull_policy",
    "Find containers by label, such as labpod.user=NAME.": (
        "prefix container_prefix name_template container_name_template"
    ),
    "It belongs to internal_ssl, which is not used.": "move_certs_image certs_volume_name",
    f"Set {_OURS}.host_users = True, with home_root and home_path.": (
        "host_homedir_format_string image_homedir_format_string homedir_bind_propagation run_as_root user_id group_id"
    ),
}
INSTEAD = {name: advice for advice, names in _GROUPS.items() for name in names.split()}
_SECTIONS = ("DockerSpawner", "SystemUserSpawner", "SwarmSpawner")


def settings_without_effect(config: Config, spawner_class: type) -> Iterator[str]:
    """Says which settings do nothing on the Podman engine, each with what to do instead."""
    for section in _SECTIONS:
        for name in config.get(section, {}):
            moved = f"Set {_OURS}.{name}." if hasattr(spawner_class, name) else "Remove it."
            yield f"c.{section}.{name} does nothing here. {INSTEAD.get(name, moved)}"
    given = {**config.get("Spawner", {}), **config.get("LabPodSpawner", {})}
    for name in given:
        if name in INSTEAD and not hasattr(spawner_class, name):
            yield f"c.Spawner.{name} does nothing here. {INSTEAD[name]}"
        elif name.startswith("ssl_alt_names"):
            yield f"c.Spawner.{name} does nothing here. {INSTEAD['certs_volume_name']}"


def set_by_hooks(spawner: object) -> Iterator[str]:
    """Says which of DockerSpawner's settings a hook or `group_overrides` has put on this spawner."""
    for name in vars(spawner).keys() & INSTEAD.keys():
        yield f"spawner.{name} was set by a hook, and does nothing here. {INSTEAD[name]}"
