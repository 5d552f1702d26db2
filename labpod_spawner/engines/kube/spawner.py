"""`LabPodKubeSpawner`: the Kubernetes engine's settings, and KubeSpawner's part in making a pod."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

from kubespawner.spawner import KubeSpawner
from traitlets import TraitError, default

from ...core import typed
from ...core.errors import StartFailed
from ...core.jobs.job import check_folder
from ...core.placement.grant import Defaults
from ...core.wording.figures import MB
from ...hub import traits
from ...hub.base import BaseSpawner
from ...hub.compat.kube import KubeSpawnerInternals
from ...hub.service_settings import ClusterSettings
from ...hub.traits import Setting, optional
from ...scheduling.engine import OWNERS_GRACE_S, SYSTEMS_GRACE_S
from ...scheduling.labels import RUN, labels_for
from ...scheduling.lifecycle import GRANTED_PERCENT
from ...store.records import Job, Run
from .api import UNREACHABLE
from .engine import GONE_WITHIN_S, KubeEngine, PodLaunch
from .jobs import check_shareable, claims_in, lasting_folders, make_job_pod
from .manifest import Target, fit_pod
from .programs import RUNNER_PATH, add_stop_hook, annotations_for, mount_programs
from .snapshots import with_snapshot
from .volumes import SETTINGS, KubeRuntime, with_sources

# When the Hub's own timeout ends a start, it tells the user nothing.
BEFORE_THE_HUB_S = 2
# With no guarantee Kubernetes would reserve the whole limit, which one machine does not do either.
GUARANTEED_MB = 1024
GUARANTEED_CPUS = 0.1

_UNSUPPORTED = {"profile_list": "the picker takes its place", "enable_user_namespaces": "it uses one"}

# Set inside KubeSpawner's `start`, to what the pod is for.
_making: ContextVar[tuple[Run, Target | None] | None] = ContextVar("making", default=None)


class LabPodKubeSpawner(BaseSpawner, KubeSpawnerInternals, KubeSpawner):
    """Runs each workspace in a pod, with its grant as resources. KubeSpawner's settings work here."""

    prometheus_url = Setting(
        optional(traits.matching(r"https?://\S+", "an http or https URL")),
        None,
        help="A Prometheus that scrapes HAMi or dcgm-exporter. Without one, VRAM use is unknown.",
    )
    scheduling_timeout = Setting(
        typed.seconds,
        30,
        help="How long the scheduler may refuse a pod before its start fails with the reason.",
    )

    _service_module = "labpod_spawner.engines.kube"
    # The name that the volumes' templates get for the user. Until a start has looked it up, it is their own.
    _volume_name: str | None = None

    @default("delete_pvc")
    def _default_delete_pvc(self) -> bool:
        """A home outlives its user and their servers."""
        return False

    @default("start_timeout")
    def _default_start_timeout(self) -> int:
        """Long enough for a node to download a CUDA image."""
        return 900

    def _check_settings(self) -> None:
        for name, why in _UNSUPPORTED.items():
            if getattr(self, name):
                raise TraitError(f"c.KubeSpawner.{name} does not work with labpod-spawner: {why}.")

    def _engine_settings(self) -> dict[str, Any]:
        connection = {"host": self.k8s_api_host, "ssl_ca_cert": self.k8s_api_ssl_ca_cert}
        cluster = ClusterSettings(
            namespace=self.namespace,
            node_selector=self.node_selector,
            connection={**connection, "verify_ssl": self.k8s_api_verify_ssl},
            tolerations=self.listed_tolerations(),
            delete_stopped_pods=self.delete_stopped_pods,
            delete_pvc=self.delete_pvc,
            start_timeout_s=self.start_timeout,
            scheduling_timeout_s=self.scheduling_timeout,
        )
        return {
            "cluster": cluster,
            "prometheus_url": self.prometheus_url,
            "stop_grace_s": self._grace_s(by_owner=False),
        }

    def _make_runtime(self) -> KubeRuntime:
        settings = self._service_settings()
        return KubeRuntime(settings.allocator(KubeEngine(settings)))

    def _defaults(self) -> Defaults:
        # The nodes' RAM comes with their inventory.
        return Defaults(self.image, 0, self.mem_limit and self.mem_limit // MB, self.cpu_limit)

    def _grace_s(self, *, by_owner: bool, now: bool = False) -> int:
        if now and not self._job:
            return 0
        if self.delete_grace_period != KubeSpawner.delete_grace_period.default_value:
            return int(self.delete_grace_period)
        # KubeSpawner's own 1 s is too short to save any work.
        return OWNERS_GRACE_S if by_owner and not self._job else SYSTEMS_GRACE_S

    def _spec(self) -> PodLaunch:
        loop = asyncio.get_running_loop()

        async def make(run: Run, target: Target | None) -> str:
            _making.set((run, target))
            await self._follow_home(run.workload.home)
            return str(await KubeSpawner.start(self))

        return PodLaunch(
            self.start_timeout,
            self.scheduling_timeout,
            self.http_timeout,
            make=lambda run, target: asyncio.run_coroutine_threadsafe(make(run, target), loop),
            is_made=lambda: self.pod_is_made,
            events=lambda: self.events,
            deadline=time.monotonic() + self.start_timeout - BEFORE_THE_HUB_S,
        )

    async def _url_of(self, run: Run) -> str | None:
        container = await self._runtime.run(self._runtime.allocator.engine.find, run)
        return self.url_of_pod(container.details) if container and container.location else None

    async def progress(self) -> AsyncIterator[dict[str, Any]]:
        """Yields our own steps until the start has its grant, and then the pod's events."""
        async for step in self._progress.follow():
            if step["progress"] >= GRANTED_PERCENT:
                break
            yield step
        async for event in KubeSpawner.progress(self):
            yield event

    async def load_user_options(self) -> None:
        """Does nothing. The options are a request, which `start()` has read, and not a KubeSpawner profile."""

    async def get_pod_manifest(self) -> Any:
        """Returns KubeSpawner's pod, with the run's image, limits and GPUs."""
        making = _making.get()
        assert making
        run, target = making
        limits, cpus = run.limits, run.limits.cpus
        with self._meanwhile(
            **self._own_volumes(),
            image=limits.image,
            mem_limit=limits.memory_mb * MB,
            mem_guarantee=min(self.mem_guarantee or GUARANTEED_MB * MB, limits.memory_mb * MB),
            cpu_limit=cpus,
            environment={**limits.thread_defaults(()), **self.environment},
            cpu_guarantee=min(self.cpu_guarantee or GUARANTEED_CPUS, cpus) if cpus else self.cpu_guarantee,
        ):
            pod = await KubeSpawner.get_pod_manifest(self)
        pod.spec.affinity = self.api.api_client.sanitize_for_serialization(pod.spec.affinity)
        fit_pod(pod, run, target, self._runtime.allocator.engine.hub)
        mount_programs(pod, is_job=bool(self._job))
        return pod

    def finish_pod(self, pod: Any) -> None:
        """Puts back the annotations by which it is found, in case a hook has replaced them."""
        if making := _making.get():
            ours = labels_for(making[0], self._runtime.allocator.engine.hub)
            ours |= annotations_for(is_job=bool(self._job))
            if argument := self._job_argument():
                make_job_pod(pod, ["python3", "-I", RUNNER_PATH, argument], self._grace_s(by_owner=False))
                if self._job and (snapshot := self._job.request.snapshot):
                    container = pod.spec.containers[0]
                    mounts = self.api.api_client.sanitize_for_serialization(container.volume_mounts)
                    container.volume_mounts = with_snapshot(mounts, snapshot)
            else:
                hooks = self.api.api_client.sanitize_for_serialization(pod.spec.containers[0].lifecycle)
                add_stop_hook(pod, self.port, hooks or {})
                # For an eviction, or `kubectl delete`.
                if not pod.spec.termination_grace_period_seconds:
                    pod.spec.termination_grace_period_seconds = self._grace_s(by_owner=False)
            pod.metadata.annotations = {**(pod.metadata.annotations or {}), **ours}

    def _become_job(self, job: Job) -> None:
        super()._become_job(job)
        # The state has the name of the home's volume claim.
        self.load_state(self.orm_spawner.state or {})
        self.pod_name = f"labpod-job-{job.id.replace('_', '-')}-{secrets.token_hex(3)}"
        self.services_enabled = False

    async def _check_job(self, cwd: str | None) -> None:
        self.load_state(self.orm_spawner.state or {})
        await self._follow_home()
        with self._meanwhile(**self._own_volumes()):
            volumes, mounts = self.listed_volumes()
        for claim in claims_in(volumes):
            modes = await self._runtime.run(self._runtime.allocator.engine.api.access_modes, claim)
            check_shareable(claim, modes or (self.storage_access_modes if claim == self.pvc_name else None))
        check_folder(cwd, None, lasting_folders(volumes, mounts))

    async def _follow_home(self, home: str | None = None) -> None:
        """Points the volumes at the user's home, which an admin may have changed since the last start."""
        runtime: KubeRuntime = self._runtime
        home = home or await runtime.run(runtime.table.ensure_home, self._workspace[0])
        name = await runtime.run(runtime.table.volume_of, home, self.user.name)
        # KubeSpawner has the claim of the last start, or else the one that the user's own name gives.
        has_claim_of = self._volume_name if "pvc_name" in self.get_state() else None
        if name != (has_claim_of or self.user.name) or name != (self._volume_name or name):
            self.use_claim(self.expanded_for(name, self.pvc_name_template))
        self._volume_name = name

    def _own_volumes(self) -> dict[str, Any]:
        """Returns the settings that mount something, with the files of the user's own home."""
        if self._volume_name in (None, self.user.name):
            return {}
        fill_in = partial(self.expanded_for, self._volume_name)
        return {name: with_sources(getattr(self, name), fill_in) for name in SETTINGS}

    def get_state(self) -> dict[str, Any]:
        """Returns KubeSpawner's state, and whose the volume claim in it is."""
        return {**KubeSpawner.get_state(self), "volume_name": self._volume_name}

    def load_state(self, state: dict[str, Any]) -> None:
        """Takes what `get_state` gave."""
        KubeSpawner.load_state(self, state)
        self._volume_name = state.get("volume_name")

    @contextmanager
    def _meanwhile(self, **values: Any) -> Iterator[None]:
        """One start's choices must not become the next one's defaults."""
        before = {name: getattr(self, name) for name in values}
        try:
            for name, value in values.items():
                setattr(self, name, value)
            yield
        finally:
            for name, value in before.items():
                setattr(self, name, value)

    async def _has_plain_pod(self) -> bool:
        """Tells whether its pod is no run's, as after a move from plain KubeSpawner with servers running."""
        pod = await self.watched_pod()
        return bool(pod) and RUN not in pod["metadata"].get("annotations", {})

    async def _poll_workspace(self) -> int | None:
        if (status := await super()._poll_workspace()) is None:
            return None
        try:
            if await self._has_plain_pod():
                return await KubeSpawner.poll(self)  # type: ignore[no-any-return]
        except UNREACHABLE:
            return None
        # KubeSpawner stops a server that has ended, and a subclass may clean up there.
        if self.server and not (self._in_start or self._abort.is_set()):
            await self.stop(now=True)
        return status

    async def stop(self, now: bool = False) -> None:
        """Stops the workspace. KubeSpawner's `start` also calls this, to remove an earlier pod of the same name."""
        if self._job:  # To make its pod again could run it twice.
            raise StartFailed("Kubernetes did not say whether it made the job's pod. It was not tried again.")
        if not _making.get():
            await super().stop(now)
        with suppress(*UNREACHABLE):
            if _making.get() or await self._has_plain_pod():
                await asyncio.wait_for(KubeSpawner.stop(self, now), self.delete_grace_period + GONE_WITHIN_S)

    async def delete_forever(self) -> None:
        """Forgets a deleted server. Its volume claim is kept from a later namesake, unless `delete_pvc` is set."""
        await BaseSpawner.delete_forever(self)
        await KubeSpawner.delete_forever(self)
