"""`LabPodKubeSpawner`: the form and the table in front of KubeSpawner, which still makes and follows the pod."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from kubespawner.spawner import KubeSpawner
from traitlets import TraitError, default
from traitlets.config import Config, LoggingConfigurable

from ...core import typed
from ...core.errors import LabPodError, StartFailed
from ...core.grant import Defaults
from ...core.request import Request
from ...hub import traits
from ...hub.base import BaseSpawner
from ...hub.service_settings import ClusterSettings
from ...hub.settings import LabPod
from ...hub.traits import Setting, optional
from ...scheduling.booking import Booking
from ...store.records import ContainerLocation, GrantRecord
from ..podman.probe import answers
from ..podman.spec import MB, LaunchSettings
from . import failures
from .engine import KubeEngine
from .following import UNREACHABLE, FollowingSpawner
from .manifest import Target, fit_pod, target_for
from .runtime import ClusterRuntime

# A pod on a node that is down never goes away.
GONE_WITHIN_S = 30
# When the Hub's own timeout ends a start, it tells the user nothing.
PROBE_EVERY_S = 0.2
BEFORE_THE_HUB_S = 2
# With no guarantee Kubernetes would reserve the whole limit, which one machine does not do either.
GUARANTEED_MB, GUARANTEED_CPUS = 1024, 0.1


class LabPodKubeSpawner(BaseSpawner, FollowingSpawner):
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
    _runtime: ClusterRuntime
    _granted: tuple[GrantRecord, Target | None] | None = None

    @default("start_timeout")
    def _default_start_timeout(self) -> int:
        """Long enough for a node to download a CUDA image."""
        return 900

    @default("http_timeout")
    def _default_http_timeout(self) -> int:
        return int(LaunchSettings.boot_timeout_s)

    @classmethod
    def _for_settings(cls, config: Config) -> "LabPodKubeSpawner":
        spawner = cls.__new__(cls)
        # KubeSpawner's own constructor needs a user and the cluster.
        LoggingConfigurable.__init__(spawner, config=config)
        for name, why in (
            ("profile_list", "the picker takes its place"),
            ("enable_user_namespaces", "it uses one"),
        ):
            if getattr(spawner, name):
                raise TraitError(f"c.KubeSpawner.{name} does not work with labpod-spawner: {why}.")
        return spawner

    def _cluster_settings(self) -> ClusterSettings:
        connection = {"host": self.k8s_api_host, "ssl_ca_cert": self.k8s_api_ssl_ca_cert}
        return ClusterSettings(
            self.namespace,
            self.node_selector,
            {**connection, "verify_ssl": self.k8s_api_verify_ssl},
            [
                each if isinstance(each, dict) else each.to_dict()
                for each in self._sorted_dict_values(self.tolerations)
            ],
        )

    def _published(self) -> dict[str, Any]:
        return {"cluster": self._cluster_settings(), "prometheus_url": self.prometheus_url}

    def _make_runtime(self, settings: LabPod) -> ClusterRuntime:
        state_dir = Path(settings.state_dir)
        return ClusterRuntime(
            KubeEngine(state_dir, self._cluster_settings(), settings.policy(), self._defaults())
        )

    def _defaults(self) -> Defaults:
        """The nodes' RAM comes with their inventory."""
        return Defaults(self.image, 0, self.mem_limit and self.mem_limit // MB, self.cpu_limit)

    # The start

    async def _start_workspace(self, request: Request) -> str:
        runtime, deadline = self._runtime, time.monotonic() + self.start_timeout - BEFORE_THE_HUB_S
        await runtime.renames_recorded()
        booking = Booking(runtime.cluster, *self._workspace, request, self._defaults())
        workspace = await runtime.run(booking.save)
        try:
            if await self._record():  # The Hub starts only what it believes is stopped.
                await self.stop(now=True)
            record = await runtime.run(booking.reserve, workspace)
            assert booking.pool
            nodes = (await runtime.run(runtime.cluster.watch.state)).nodes
            self._granted = record, await runtime.run(target_for, record.grant, booking.pool, nodes)
            url = await self._unless_it_fails(
                self._until_it_answers(), record.id, deadline, self.scheduling_timeout
            )
            await self._mark_running(record)
            return url
        except LabPodError as error:
            # After any failure the Hub polls and stops us, which deletes the pod and releases the grant.
            await runtime.run(booking.record, workspace, error)
            raise

    async def _until_it_answers(self) -> str:
        """If this were left to the Hub, it would go on waiting for a server that has crashed."""
        url = str(await KubeSpawner.start(self))
        address, deadline = urlsplit(url), time.monotonic() + self.http_timeout
        ask = partial(answers, address.port or 80, self.server.base_url, host=address.hostname or "")
        while not await self._runtime.run(ask):
            if time.monotonic() > deadline:
                raise StartFailed(
                    f"Your server did not answer within {self.http_timeout} s. Please tell your admin.",
                    f"No server answers at {url}. Check the pod's log, and the network policy between it and the Hub.",
                )
            await asyncio.sleep(PROBE_EVERY_S)
        return url

    async def _finish_start(self, record: GrantRecord) -> None:
        """The Hub died during it. The new one would wait only for an answer, not for a node or an image."""
        table, deadline = self._runtime.cluster.table, time.monotonic() + self.start_timeout
        try:
            if await self._pod() is None:
                raise StartFailed("The Hub restarted during its start. Please start it again.")
            await self._unless_it_fails(self._until_it_runs(), record.id, deadline, self.scheduling_timeout)
            await self._mark_running(record)
        except StartFailed as error:
            await self._runtime.run(table.tell, record.workspace, str(error))
            await self.stop(now=True)

    async def _mark_running(self, record: GrantRecord) -> None:
        table, location = self._runtime.cluster.table, ContainerLocation(self.pod_name, 0, self.port)
        await self._runtime.run(
            lambda: table.advance(record, ("reserved", "starting"), "running", location=location)
        )

    async def load_user_options(self) -> None:
        """They are a request, which `start()` has read, and not a KubeSpawner profile."""

    async def get_pod_manifest(self) -> Any:
        assert self._granted
        record, target = self._granted
        limits, cpus = record.limits, record.limits.cpus
        with self._meanwhile(
            image=limits.image,
            mem_limit=limits.memory_mb * MB,
            mem_guarantee=min(self.mem_guarantee or GUARANTEED_MB * MB, limits.memory_mb * MB),
            cpu_limit=cpus,
            environment={**limits.thread_defaults(()), **self.environment},
            cpu_guarantee=min(self.cpu_guarantee or GUARANTEED_CPUS, cpus) if cpus else self.cpu_guarantee,
        ):
            pod = await KubeSpawner.get_pod_manifest(self)
        pod.spec.affinity = self.api.api_client.sanitize_for_serialization(pod.spec.affinity)
        fit_pod(pod, record, target, self._runtime.cluster.hub)
        return pod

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

    # Afterwards

    async def _record(self) -> GrantRecord | None:
        table, (account, server) = self._runtime.cluster.table, self._workspace
        return await self._runtime.run(
            lambda: table.record_for(found) if (found := table.workspace(account, server)) else None
        )

    async def _poll_workspace(self) -> int | None:
        try:
            record = await self._record()
            if record and record.state != "running" and self._check_pending:
                await self._finish_start(record)
            pod = await self._pod()
            exit_code: int | None = await KubeSpawner.poll(self)
            if record and exit_code is not None:
                # KubeSpawner's poll stops a pod that has ended, so the grant may be released already.
                if record.state == "running" and not self._stop_pending:
                    why = failures.why_it_ended(record, exit_code, pod)
                    await self._runtime.run(self._runtime.cluster.table.tell, record.workspace, why)
                await self._runtime.release(record)
        except (StartFailed, *UNREACHABLE) as error:
            # Any other answer would make the Hub forget a server that may be running well.
            self.log.warning("Cannot check on %s. %s", self._log_name, getattr(error, "detail", error))
            return None
        return exit_code

    async def stop(self, now: bool = False) -> None:
        try:
            await asyncio.wait_for(KubeSpawner.stop(self, now), self.delete_grace_period + GONE_WITHIN_S)
            # KubeSpawner also calls this in the middle of a start, to remove an earlier pod of the same name.
            if (self._start_future is None or self._start_future.done()) and (record := await self._record()):
                await self._runtime.release(record)
        except (StartFailed, *UNREACHABLE) as error:
            why = getattr(error, "detail", str(error)) or "Its pod is still there."
            self.log.error("%s will be stopped later. %s", self._log_name, why)

    async def delete_forever(self) -> None:
        await BaseSpawner.delete_forever(self)
        await KubeSpawner.delete_forever(self)
