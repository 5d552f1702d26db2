import json
import re

import pytest
from traitlets import TraitError
from traitlets.config import Config

from labpod_spawner import LabPod, LabPodSpawner, use_labpod


def configured(**sections):
    c = Config(sections)
    use_labpod(c)
    return c


def test_settings_as_admins_type_them():
    c = configured(
        LabPod={"gpu_modes": "Whole, MIG", "max_gpu_memory_mb": "40 GB", "shared_fractions": ["25%", 0.5]},
        LabPodSpawner={"mem_limit": "1.5 GB", "cpu_limit": "2"},
    )
    policy, spawner = LabPod(config=c).policy(), LabPodSpawner(config=c)
    assert (policy.gpu_modes, policy.max_gpu_memory_mb) == (("whole", "mig"), 40960)
    assert policy.shared_fractions == (0.25, 0.5)
    assert (spawner.mem_limit, spawner.cpu_limit) == (1536 * 2**20, 2)


def test_jupyterhubs_own_spawner_settings_apply():
    assert LabPodSpawner(config=configured(Spawner={"mem_limit": "32G"})).mem_limit == 32 * 2**30


@pytest.mark.parametrize(
    ("section", "name", "value", "told"),
    [
        ("LabPod", "gpu_modes", ["whole", "half"], "each is one of none, whole, shared, mig"),
        ("LabPod", "gpu_modes", [], "a list of at least one"),
        ("LabPod", "max_gpu_count", -1, "a whole number, 0 or more"),
        ("LabPod", "shared_fractions", [25], "a fraction from 0.01 to 1"),
        ("LabPod", "compute_overcommit", 0, "a number, 0.01 or more"),
        ("LabPod", "exclude_gpus", [None], "a UUID, an index or a pattern"),
        ("LabPod", "gpu_mode", "whole", "Did you mean gpu_modes?"),
        ("LabPod", "image", "x", "It belongs to c.LabPodSpawner."),
        ("LabPodSpawner", "mem_limit", 32, "a bare number is bytes"),
        ("LabPodSpawner", "image", "two words", "an image's name"),
        ("LabPodSpawner", "podman_url", "tcp://127.0.0.1:1", "a local socket"),
        ("LabPodSpawner", "data_mounts", {"/no/such/folder": "/data"}, "/no/such/folder does not"),
        ("LabPodSpawner", "data_mounts", {"/no/such/{username}": "/data"}, "/no/such does not"),
        ("LabPodSpawner", "data_mounts", {"/tmp": "/data/{servername}"}, "only {username} is filled in"),
        ("LabPodSpawner", "home_root", "/srv/{user}", "only {username} is filled in, and not {user}"),
        ("LabPodSpawner", "home_quota", 200, "such as '200G' (a bare number is bytes)"),
        ("LabPodSpawner", "stop_grace", "2 days", "a time from 0 s to 1 hour"),
        ("LabPodSpawner", "volumes", {}, "The home is mounted by itself"),
        ("Spawner", "ip", "127.0.0.1", "the server must listen on every address"),
        ("LabPod", "idle_gpu_timeout", "soon", "such as 7200, '90 min', '2h'"),
        (
            "LabPod",
            "group_policies",
            {"lab": {"max_gpus": 1}},
            "['lab'] has no limit 'max_gpus'. Did you mean",
        ),
        (
            "LabPod",
            "group_policies",
            {"lab": {"max_cpus": -1}},
            "max_cpus in c.LabPod.group_policies['lab'] cannot",
        ),
        ("Labpod", "max_gpu_count", 1, "Did you mean c.LabPod?"),
    ],
)
def test_a_wrong_setting_is_named_with_what_is_allowed(section, name, value, told):
    with pytest.raises(TraitError, match=re.escape(told)) as error:
        configured(**{section: {name: value}})
    assert f"c.{section}" in str(error.value)


def test_a_hubs_own_services_roles_and_templates_stay():
    own = {
        "services": [{"name": "culler"}],
        "template_paths": ["/mine"],
        "extra_user_scopes": {"shares!user"},
    }
    c = configured(JupyterHub=own)
    use_labpod(c)
    hub = c.JupyterHub
    assert [service["name"] for service in hub.services] == ["culler", "labpod"]
    assert (hub.template_paths[0], len(hub.template_paths)) == ("/mine", 2)
    assert hub.extra_user_scopes == {"shares!user", "access:services!service=labpod"}


def test_the_service_gets_the_settings_as_plain_json():
    (service,) = configured(LabPod={"max_gpu_count": "2"}).JupyterHub.services
    assert json.loads(service["environment"]["LABPOD_SETTINGS"])["policy"]["max_gpu_count"] == 2
