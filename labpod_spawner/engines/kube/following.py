"""KubeSpawner's view of one pod, made to outlast an apiserver that is down and to notice a start that is lost."""

import asyncio
import time
from collections.abc import Awaitable
from typing import Any, TypeVar

from aiohttp import ClientError
from kubernetes_asyncio.client import ApiException
from kubespawner.spawner import KubeSpawner

from ...core.errors import StartFailed
from ...scheduling.labels import GRANT
from . import failures

LOOK_EVERY_S = 0.25
RETRY_AFTER_S = 2
UNREACHABLE = (ApiException, ClientError, asyncio.TimeoutError)
T = TypeVar("T")


class FollowingSpawner(KubeSpawner):
    _is_made = True

    async def _start_reflector(self, *arguments: Any, **options: Any) -> Any:
        """Returns one that has loaded and still watches, or raises.

        All spawners share them. KubeSpawner would go on using one that has failed or given up, as if there were no
        pods, and would wait for ever for one whose first caller was cancelled.
        """

        async def start() -> Any:
            for key, each in list(self.reflectors.items()):
                if each.first_load_future.done() and not _is_watching(each):
                    del self.reflectors[key]
            return await KubeSpawner._start_reflector(self, *arguments, **options)

        while not _is_watching(reflector := await asyncio.shield(start())):
            pass
        return reflector

    async def _make_create_pod_request(self, *arguments: Any) -> bool:
        """After a request that timed out, KubeSpawner itself deletes the pod, and makes it again."""
        self._is_made = False
        self._is_made = await KubeSpawner._make_create_pod_request(self, *arguments)
        return self._is_made

    async def _pod(self) -> Any:
        return self._pod_in(await self._start_watching_pods())

    def _pod_in(self, reflector: Any) -> Any:
        return reflector.pods.get(f"{self.namespace}/{self.pod_name}")

    async def _until_it_runs(self) -> None:
        while not self.is_pod_running(self._pod_in(self.pod_reflector)):  # noqa: ASYNC110
            await asyncio.sleep(LOOK_EVERY_S)

    async def _unless_it_fails(
        self, start: Awaitable[T], grant_id: str, deadline: float, patience_s: float
    ) -> T:
        """Raises StartFailed as soon as the pod shows why. The scheduler may refuse it for `patience_s`."""
        starting, seen, refused_since = asyncio.ensure_future(start), False, None
        try:
            while not (await asyncio.wait([starting], timeout=LOOK_EVERY_S))[0]:
                refusal = None
                try:
                    pod = await self._pod()
                except UNREACHABLE:
                    await asyncio.sleep(RETRY_AFTER_S)
                else:
                    # An earlier pod of the same name may still be on its way out.
                    if pod and pod["metadata"].get("annotations", {}).get(GRANT) == grant_id:
                        seen, refusal = self._is_made, failures.unplaced(pod)
                        if failure := failures.crashed(pod) or failures.stuck(pod):
                            raise failure
                    elif seen:
                        raise StartFailed(failures.DELETED)
                refused_since = (refused_since or time.monotonic()) if refusal else None
                if refusal and time.monotonic() - (refused_since or 0) > patience_s:
                    raise refusal
                if time.monotonic() > deadline:
                    raise refusal or failures.too_slow(self.start_timeout, self.events)
            return starting.result()
        except ApiException as error:
            raise failures.not_created(error) from error
        except UNREACHABLE as error:
            raise StartFailed("Kubernetes is not answering. Please tell your admin.", str(error)) from error
        finally:
            starting.cancel()


def _is_watching(reflector: Any) -> bool:
    return reflector.watch_task is not None and not reflector.watch_task.done()
